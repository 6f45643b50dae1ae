"""The second step: from a received image to its outcome and its results."""
