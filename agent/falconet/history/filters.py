"""What the filters of events and of counts have in common."""

import unicodedata
from collections.abc import Mapping

from falconet.errors import InvalidInputError
from falconet.spelling import repair_unicode

MAX_NAME_CHARACTERS = 256


def check_filters(
    since: float | None, until: float | None, names: Mapping[str, str | None]
) -> None:
    """Raises InvalidInputError."""
    if since is not None and until is not None and since > until:
        raise InvalidInputError("since: must not be later than until")
    for key, name in names.items():
        if name and (len(name) > MAX_NAME_CHARACTERS or repair_unicode(name)[1]):
            raise InvalidInputError(
                f"{key}: must be text of at most {MAX_NAME_CHARACTERS} characters"
            )


def folded(name: object) -> str | None:
    """The same for each way to type a name. SQLite's NOCASE knows only the letters A to Z."""
    return unicodedata.normalize("NFD", name).casefold().strip() if isinstance(name, str) else None
