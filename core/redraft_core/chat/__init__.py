"""Messages, requests and replies."""
