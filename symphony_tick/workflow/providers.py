"""The keys under `tracker.provider`, for each kind of tracker."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Key:
    form: str = "variable"
    """How `reader` reads it: `variable`, `url`, `path`, `boolean` and so on."""
    variable: str | None = None
    """Where to look when the workflow gives no value."""
    default: Any = None
    required: bool = False
    secret: bool = False
    pattern: str = r".+"
    example: str = ""


@dataclass(frozen=True)
class Provider:
    keys: dict[str, Key]
    active_states: tuple[str, ...] = ()
    terminal_states: tuple[str, ...] = ()


def _token(variable: str) -> Key:
    return Key(variable=variable, required=True, secret=True, pattern=r"[ -~]+")


_TIMEOUT = Key("positive", default=30_000)
_TERMINAL = ("Closed", "Cancelled", "Canceled", "Duplicate", "Done")

PROVIDERS = {
    "local": Provider({"path": Key("path", default="issues")}, ("Todo", "In Progress"), _TERMINAL),
    "linear": Provider(
        {
            "api_key": _token("LINEAR_API_KEY"),
            "project_slug": Key(required=True, example="app-0c79b11b75ea"),
            "assignee": Key(variable="LINEAR_ASSIGNEE"),
            "timeout_ms": _TIMEOUT,
            "endpoint": Key("url", default="https://api.linear.app/graphql"),
        },
        ("Todo", "In Progress"),
        _TERMINAL,
    ),
    "github": Provider(
        {
            "token": _token("GITHUB_TOKEN"),
            "repo": Key(
                variable="GITHUB_REPO",
                required=True,
                pattern=r"[\w.-]+/[\w.-]+",
                example="acme/app",
            ),
            "assignee": Key(),
            "timeout_ms": _TIMEOUT,
            "state_labels": Key("label_map", default={}),
            "api_url": Key("url", default="https://api.github.com"),
        }
    ),
    "gitlab": Provider(
        {
            "api_key": _token("GITLAB_PAT"),
            "project_path": Key(
                variable="GITLAB_PROJECT_PATH", required=True, pattern=r"\S+", example="acme/app"
            ),
            "assignee": Key(),
            "timeout_ms": _TIMEOUT,
            "state_labels": Key("label_map", default={}),
            "include_confidential": Key("boolean", default=False),
            "api_url": Key("url", default="https://gitlab.com/api/v4"),
        }
    ),
    "jira": Provider(
        {
            "api_token": _token("JIRA_API_TOKEN"),
            "email": Key(variable="JIRA_EMAIL", required=True, example="you@example.com"),
            "project_key": Key(required=True, example="APP"),
            "assignee": Key(),
            "timeout_ms": _TIMEOUT,
            "base_url": Key(
                "url", "JIRA_BASE_URL", required=True, example="https://acme.atlassian.net"
            ),
        }
    ),
    "asana": Provider(
        {
            "api_key": _token("ASANA_PAT"),
            "project_gid": Key(required=True, pattern=r"[\w-]+", example='"1200000000000001"'),
            "assignee": Key(),
            "timeout_ms": _TIMEOUT,
            "endpoint": Key("url", default="https://app.asana.com/api/1.0"),
        }
    ),
}
