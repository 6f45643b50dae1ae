"""What the Models page says of each version."""
