"""Making untrusted text safe to store and show."""

import hashlib
import time
from collections.abc import Iterable

# Replacing a shorter value would mangle ordinary words.
SHORTEST_SECRET = 8

_secrets: list[str] = []


def remember_secrets(values: Iterable[str]) -> None:
    """From now on, `redact` hides these values in this process."""
    known = {*_secrets, *(value for value in values if len(value) >= SHORTEST_SECRET)}
    _secrets[:] = sorted(known, key=len, reverse=True)


def redact(text: str) -> str:
    for secret in _secrets:
        text = text.replace(secret, "[secret]")
    return text


def clip(text: str, limit: int) -> str:
    """The start of a text. Redacts first, so that the cut leaves no part of a secret."""
    text = redact(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def tail(text: str, limit: int) -> str:
    """The end of a text, redacted."""
    text = redact(text).strip()
    return text if len(text) <= limit else "…" + text[1 - limit :]


def printable(text: str) -> str:
    """One line that can drive neither a terminal nor a CI runner, if visible text precedes it."""
    text = redact(text)
    if not text.isprintable():
        text = "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)
    # The Actions runner takes this as a command anywhere in a line.
    return text.replace("##[", "## [")


def digest(*parts: str) -> str:
    """A stable 64-bit name for some text."""
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:16]


def timestamp(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def span(seconds: float) -> str:
    """A length of time, to two units: 45s, 3m 20s, 2h 5m, 1d 4h."""
    whole = max(0, round(seconds))
    for size, unit, part, part_unit in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if whole >= size:
            rest = whole % size // part
            return f"{whole // size}{unit}" + (f" {rest}{part_unit}" if rest else "")
    return f"{whole}s"
