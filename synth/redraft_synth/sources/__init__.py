"""Makes drafts of tasks: built in, from a user's data, or written by a teacher."""
