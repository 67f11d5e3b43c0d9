"""What an agent works on."""
