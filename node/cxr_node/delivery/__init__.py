"""The last step: the outbox, and the couriers that empty it."""
