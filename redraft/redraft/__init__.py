"""Train and measure agents that turn more rounds into better solutions."""
