"""What becomes of the files of a user's folder, and how they are copied and compared."""
