"""`--path-fields`: columns from the path of a recording."""

import os
import re
import unicodedata
from functools import lru_cache

from packer.core.errors import ClipError, UsageError

_PIECE = re.compile(r"(\{[^{}/]*\}|\*\*/|\*)")
_MOST_WILDCARDS = 12


def path_fields(pattern: str, path: str) -> dict[str, str]:
    """The pattern stands for the whole path, with or without its extension."""
    expression, names = compiled(pattern)
    path = unicodedata.normalize("NFC", path)
    match = expression.fullmatch(os.path.splitext(path)[0]) or expression.fullmatch(path)
    if not match:
        shown = "/".join(path.split("/")[-2:]) if os.path.isabs(path) else path  # noqa: PTH117
        raise ClipError(
            f"its path, {shown!r}, does not fit --path-fields {pattern!r}; **/ stands for any folders"
        )
    return dict(zip(names, match.groups(), strict=True))


@lru_cache(4)
def compiled(pattern: str) -> tuple[re.Pattern[str], list[str]]:
    """The expression and the names of its groups. Raises UsageError for a pattern that is malformed."""
    pieces = _PIECE.split(unicodedata.normalize("NFC", pattern).replace("\\", "/"))
    literals, wildcards = pieces[::2], pieces[1::2]
    names = [piece[1:-1].strip() for piece in wildcards if piece.startswith("{")]
    if not names or not all(names) or len(set(names)) < len(names) or set("{}") & set("".join(literals)):
        raise UsageError(
            f'--path-fields {pattern!r} must name each column once, in braces: "{{voice}}/{{scenario}}/*".'
        )
    if len(wildcards) > _MOST_WILDCARDS:
        raise UsageError(f"--path-fields may have {_MOST_WILDCARDS} names and stars at most.")
    expressions = [{"**/": "(?:.*/)?", "*": "[^/]*"}.get(piece, "([^/]+?)") for piece in wildcards]
    joined = "".join(
        re.escape(text) + after for text, after in zip(literals, [*expressions, ""], strict=True)
    )
    return re.compile(joined, re.IGNORECASE), names
