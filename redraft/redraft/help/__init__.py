"""What help, the reference and a mistyped command line say. A command that runs loads none."""
