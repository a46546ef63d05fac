"""Control characters in users' text, which must not act on a terminal."""

import re
from typing import Any

CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: Any) -> str:
    """With control characters spelled out, apart from line feeds."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))
