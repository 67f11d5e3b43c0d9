"""One question of the user's own, whose answer comes with sources that were checked."""
