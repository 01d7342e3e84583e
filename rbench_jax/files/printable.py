"""Users' text on one line of a terminal or a document."""

import re


def printable(text: object) -> str:
    """Spell out control characters, which would steer a terminal or end a table's row."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))
