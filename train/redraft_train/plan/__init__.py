"""What a training will need, worked out with no GPU and no weights."""
