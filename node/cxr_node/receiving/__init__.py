"""The first step: taking objects in, and making them durable."""
