"""Previewing and changing thresholds."""
