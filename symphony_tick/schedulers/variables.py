"""The variables that a workflow reads, which a scheduler will not inherit from a shell."""

import os
import re
from typing import Any, NamedTuple

from symphony_tick.issue import normal
from symphony_tick.registry.files import write_atomically
from symphony_tick.registry.layout import Layout
from symphony_tick.workflow.document import parse_document
from symphony_tick.workflow.load import load_workflow, read_env_file, read_workflow
from symphony_tick.workflow.providers import PROVIDERS
from symphony_tick.workflow.reader import variables_in

# The sections in which `$NAME` is ours to expand. In the others it is a shell's.
_EXPANDED = ("tracker", "workspace", "feedback", "worker")


class Needs(NamedTuple):
    tracker_kind: str
    required: set[str]
    optional: set[str]


def needs_of(layout: Layout) -> Needs:
    """Works without the values, which for another machine's schedule are not here."""
    fields = parse_document(read_workflow(layout.workflow), str(layout.workflow)).fields
    tracker, notify = _map(fields.get("tracker")), _map(fields.get("notify"))
    values = [*map(fields.get, _EXPANDED), notify.get("webhook"), notify.get("heartbeat_url")]
    needs = Needs(normal(str(tracker.get("kind"))), variables_in(values) - {"HOME"}, set())
    given = {**tracker, **_map(tracker.get("provider"))}
    if profile := PROVIDERS.get(needs.tracker_kind):
        for name, key in profile.keys.items():
            if key.variable and given.get(name) is None:
                (needs.required if key.required else needs.optional).add(key.variable)
    return needs


def only_in_shell(layout: Layout) -> tuple[list[str], list[str]]:
    """Names that the env file lacks, and names for which it has another value."""
    workflow, needs = load_workflow(layout.workflow, layout.env_file), needs_of(layout)
    named_by_scripts = workflow.environment.secrets() & set(re.findall(r"\w+", workflow.source))
    used = {*needs.required, *needs.optional, *named_by_scripts, *workflow.settings.codex.pass_env}
    used |= {"SYMPHONY_SSH_CONFIG"} if workflow.settings.worker.ssh_hosts else set()
    stored = read_env_file(layout.env_file)
    differing = sorted(
        name for name in used if os.environ.get(name) not in (None, "", stored.get(name))
    )
    return [n for n in differing if not stored.get(n)], [n for n in differing if stored.get(n)]


def store(layout: Layout, names: list[str]) -> None:
    """Adds the shell's values to the env file, which only its owner may read."""
    content = layout.env_file.read_bytes() if layout.env_file.exists() else b""
    content += b"\n" if content and not content.endswith(b"\n") else b""
    for name in names:
        value = os.environ[name].replace("\\", "\\\\").replace("'", "\\'")
        content += os.fsencode(f"{name}='{value}'\n")
    write_atomically(layout.env_file, content)


def _map(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}
