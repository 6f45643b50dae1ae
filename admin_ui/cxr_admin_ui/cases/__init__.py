"""Finding and showing cases."""
