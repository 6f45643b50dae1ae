"""Figures, charts and alerts about the node's work."""
