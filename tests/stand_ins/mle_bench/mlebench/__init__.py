"""A stand-in for the parts of `mlebench` that Redraft calls. Its metric and medals are made up."""
