"""How each service says that its rate limit is reached."""

import re

from symphony_tick.trackers import fields
from symphony_tick.trackers.transport import Reply


def wait_asked(reply: Reply, now: float) -> float | None:
    """Seconds to stay away, up to an hour, if a reply says that a limit is reached."""
    headers, start = reply.headers, reply.content[:2000]
    resets = [
        _reset_time(headers.get(name.removesuffix("remaining") + "reset", ""))
        for name, value in headers.items()
        if re.fullmatch(r"(x-)?ratelimit-(\w+-)?remaining", name) and value == "0"
    ]
    if not (
        reply.status == 429
        or (reply.status in (403, 503) and "retry-after" in headers)
        or (reply.status == 403 and b"rate limit" in start.lower())
        or (re.match(rb'\s*\{\s*"errors"', start) and re.search(rb':\s*"RATE_?LIMITED"', start))
    ):
        return None
    asked = headers.get("retry-after", "")
    wait = float(asked) if asked.isdecimal() else max(filter(None, resets), default=now + 60) - now
    return min(max(wait, 1), 3600)


def _reset_time(text: str) -> float | None:
    """Epoch seconds, Linear's epoch milliseconds or Jira's ISO 8601."""
    if text.isdecimal():
        return float(text) / (1000 if len(text) > 11 else 1)
    return fields.optional_moment(text)
