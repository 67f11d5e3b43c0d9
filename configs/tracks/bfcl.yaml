# The harness's own default.
temperature: 0.001
