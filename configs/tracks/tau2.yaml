# The harness's own default.
temperature: 0
