"""The checks on disk that an issue must pass before it starts, and the making of its prompt."""

import os

from symphony_tick.errors import Fault
from symphony_tick.issue import Issue
from symphony_tick.registry.layout import Layout
from symphony_tick.registry.record import Record
from symphony_tick.rules import eligibility, lifecycle
from symphony_tick.tick.world import Tracked, World
from symphony_tick.workflow.prompt import render_prompt
from symphony_tick.workflow.settings import Settings
from symphony_tick.workspace import marks
from symphony_tick.workspace.local import LocalHost

_HERE = LocalHost({})


def vet(layout: Layout, settings: Settings, world: World, issue: Issue, tracked: Tracked) -> None:
    """Gives the issue a prompt or an obstacle."""
    record = tracked.record
    try:
        marks.workspace_key(issue.identifier)
        is_remote = record.host if record.workspace else settings.worker.ssh_hosts
        if not is_remote:
            _require_local_folder(layout, settings, record)
        template = eligibility.settings_for(settings, record, issue)[0].prompt
        world.prompts[issue.id] = render_prompt(template, issue, lifecycle.attempt_of(record))
    except Fault as fault:
        world.obstacles[issue.id] = fault.message
        tracked.is_locked |= isinstance(fault, marks.InUse)


def may_adopt(layout: Layout, record: Record, folder: str) -> bool:
    try:
        marks.require_ours(_HERE, folder, layout, record)
    except marks.Taken:
        return False
    return True


def _require_local_folder(layout: Layout, settings: Settings, record: Record) -> None:
    root = settings.workspace.root or os.path.realpath(layout.default_root)
    path = marks.path_for(_HERE, root, record)
    marks.require_unlocked(path)
    marks.require_ours(_HERE, path, layout, record)
    if settings.workspace.root is None and not os.path.exists(path):
        daemon_s = os.path.join(
            os.environ.get("TMPDIR") or "/tmp", "symphony_workspaces", os.path.basename(path)
        )
        if os.path.isdir(daemon_s):
            message = (
                f"the Symphony daemon left work in {daemon_s}. Stop the daemon,"
                " then move that folder"
                f" to {path}, or set workspace.root to {os.path.dirname(daemon_s)}."
            )
            raise Fault("workspace_elsewhere", message)
