"""`solve` on a table: predictions for new rows, and a script that makes them."""
