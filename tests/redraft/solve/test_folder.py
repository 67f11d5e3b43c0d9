"""`redraft solve` on a folder, with a scripted endpoint."""
