"""A user's own folder, measured by their own command. The candidate is a patch."""
