"""Training the chest check, which the versions that a site trains take over unchanged."""
