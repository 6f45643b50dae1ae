"""Why an image gets no score. All three are permanent, and no reason holds patient identity."""


class Declined(Exception):
    """The image should have been analysed, but a score on it could not be trusted."""


class NotForUs(Declined):
    """The header plainly says that this is not a frontal chest radiograph; nothing is sent."""


class Unreadable(Exception):
    """The object is damaged, and trying again cannot help."""
