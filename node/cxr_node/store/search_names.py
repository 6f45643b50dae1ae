"""Patients' names in the form that a search compares."""

import re
import unicodedata

_LONGEST = 128
# Letters that Unicode does not take apart, as they are typed on a keyboard without them.
_PLAIN = str.maketrans(
    {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th"}
    | {"\N{LATIN SMALL LETTER DOTLESS I}": "i", "\N{MODIFIER LETTER APOSTROPHE}": ""}
)


def search_names(name: str) -> tuple[str | None, str | None, str | None]:
    """A name in each of its three scripts (PS3.5 6.2), as lower-case letters without accents.

    It may be written as in DICOM or as the pages print it, since spaces and punctuation go too.
    """
    plain = unicodedata.normalize("NFKD", name).casefold().translate(_PLAIN)
    scripts = ["".join(filter(str.isalnum, each))[:_LONGEST] for each in re.split("=| · ", plain)]
    first, second, third, *_ = *filter(None, scripts), None, None, None
    return first, second, third
