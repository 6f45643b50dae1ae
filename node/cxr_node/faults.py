"""Failures of the installation or its peers, as opposed to faults of an image."""


class SetupError(Exception):
    """Something that an admin must put right. The message is one line that names it."""


class Unavailable(Exception):
    """A peer or resource is out of reach for now, so the work is tried again later."""
