"""Training and validation as background jobs."""
