"""Telling a failure that every issue would meet from one that is this turn's own."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from symphony_tick.errors import Fault


class Cause(StrEnum):
    USAGE_LIMIT = "usage_limit"
    LOGIN = "login"
    OUTAGE = "outage"
    SANDBOX = "sandbox"
    CODEX = "codex"


class CommonFault(Fault):
    def __init__(self, cause: Cause, message: str, resets_at: float | None = None) -> None:
        super().__init__(cause.value, message)
        self.cause = cause
        self.resets_at = resets_at


LOG_IN = "Run `codex login`, or put OPENAI_API_KEY in the env file."

_CAUSES = {
    "usageLimitExceeded": Cause.USAGE_LIMIT,
    "rateLimitExceeded": Cause.USAGE_LIMIT,
    "apiKeySpendLimitExceeded": Cause.USAGE_LIMIT,
    "projectSpendLimitExceeded": Cause.USAGE_LIMIT,
    "organizationSpendLimitExceeded": Cause.USAGE_LIMIT,
    "unauthorized": Cause.LOGIN,
    "internalServerError": Cause.OUTAGE,
    "serverOverloaded": Cause.OUTAGE,
}


def turn_failure(error: Mapping[str, Any], rate_limits: Mapping[str, Any] | None) -> Fault:
    said = str(error.get("message") or "no reason given")[:500].rstrip(".")
    match _cause(error.get("codexErrorInfo"), said):
        case Cause.USAGE_LIMIT:
            message = f"Codex is at its usage limit: {said}."
            return CommonFault(Cause.USAGE_LIMIT, message, _reset_time(rate_limits or {}))
        case Cause.LOGIN:
            return CommonFault(Cause.LOGIN, f"Codex's login was refused: {said}. {LOG_IN}")
        case Cause.OUTAGE:
            message = f"The model provider is failing: {said}. Check its status, and the network."
            return CommonFault(Cause.OUTAGE, message)
    return Fault("turn_failed", f"the turn failed: {said}")


def _cause(info: Any, said: str) -> Cause | None:
    if isinstance(info, Mapping) and info:
        details = next(iter(info.values()))
        if isinstance(details, Mapping) and "httpStatusCode" in details:
            status = details["httpStatusCode"]
            # Another 4xx may be this issue's own, such as a route's misspelt model.
            by_status = {401: Cause.LOGIN, 429: Cause.USAGE_LIMIT}
            return Cause.OUTAGE if status is None or status >= 500 else by_status.get(status)
        info = next(iter(info))
    if "Missing environment variable" in said:
        return Cause.LOGIN
    if "error sending request" in said:
        return Cause.OUTAGE
    return _CAUSES.get(str(info))


def _reset_time(rate_limits: Mapping[str, Any]) -> float | None:
    windows = (rate_limits.get(name) or {} for name in ("primary", "secondary"))
    resets = [
        w["resetsAt"] for w in windows if w.get("resetsAt") and (w.get("usedPercent") or 0) >= 100
    ]
    return max(resets, default=None)
