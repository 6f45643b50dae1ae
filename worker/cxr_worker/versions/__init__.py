"""A site's model versions: registering, training and validating them."""
