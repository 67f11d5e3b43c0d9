"""Messages to tokens, and supervised fine-tuning."""
