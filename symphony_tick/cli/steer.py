"""Commands by which a person steers the work."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from symphony_tick.cli.issues import find_issue
from symphony_tick.cli.options import with_layout
from symphony_tick.cli.output import say
from symphony_tick.errors import Fault, UsageFault
from symphony_tick.registry.layout import Layout

if TYPE_CHECKING:
    from symphony_tick.registry.record import Record

_STOP_PATIENCE_S = 10


@click.command()
@click.argument("identifier", metavar="ISSUE")
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@with_layout
def tell(layout: Layout, identifier: str, words: tuple[str, ...]) -> None:
    """Send an instruction to an issue's agent. A TEXT of - reads stdin."""
    from symphony_tick.registry.inbox import LONGEST_MESSAGE, Kind, Message
    from symphony_tick.worker import control
    from symphony_tick.workflow.load import load_workflow
    from symphony_tick.workspace.liveness import is_running

    text = sys.stdin.read(LONGEST_MESSAGE + 1) if words == ("-",) else " ".join(words)
    if not text.strip():
        raise UsageFault("usage", "The instruction is empty.")
    with suppress(UsageFault):
        load_workflow(layout.workflow, layout.env_file)  # Only so that its secrets are redacted.
    record = _unfinished(layout, identifier, ask_tracker=True)
    messages = [Message(Kind.INSTRUCTION, text), Message(Kind.RETRY, "released by `tell`")]
    control.send(layout, record, messages)
    control.apply_controls(layout, record)
    when = "now" if is_running(layout, record) else "when the next tick has a slot for it"
    say(f"{record.issue.identifier}'s agent gets it {when}.")


@click.command()
@click.argument("identifier", metavar="ISSUE")
@with_layout
def retry(layout: Layout, identifier: str) -> None:
    """End an issue's wait, and give it a fresh allowance of turns and tokens."""
    from symphony_tick.registry import ledger
    from symphony_tick.registry.inbox import Kind, Message
    from symphony_tick.registry.record import Status
    from symphony_tick.worker import control

    record = _unfinished(layout, identifier)
    control.send(layout, record, [Message(Kind.RETRY, "released by `retry`")])
    control.apply_controls(layout, record)
    name, shared = record.issue.identifier, ledger.read(layout)
    if record.status is Status.HANDED_OFF and record.run_count:
        say(f"{name} stays as it is, because {record.reason}. `symphony-tick tell` resumes it.")
    elif shared.hold or shared.paused_at:
        say(f"{name} is released, but all work is on hold. `symphony-tick resume` lifts that.")
    else:
        say(f"{name} is released: a tick will run it when a slot is free.")


@click.command()
@click.argument("identifier", metavar="ISSUE", required=False)
@click.option(
    "--all", "everything", is_flag=True, help="Stop every issue that is running or will be retried."
)
@with_layout
def stop(layout: Layout, identifier: str | None, everything: bool) -> None:
    """Stop an issue's agent, and keep it stopped until a person acts."""
    from symphony_tick.registry import records
    from symphony_tick.registry.record import Status
    from symphony_tick.worker import control

    if bool(identifier) == everything:
        raise UsageFault("usage", "Name one issue, or give --all.")
    if identifier:
        chosen = [_unfinished(layout, identifier)]
    else:
        would_go_on = (Status.RUNNING, Status.RETRYING, Status.RESTING, Status.PAUSED_BUDGET)
        chosen = [
            each for each in records.read_all(layout.records)[0] if each.status in would_go_on
        ]
    control.stop(layout, chosen, "stopped by `stop`", _STOP_PATIENCE_S)
    for record in chosen:
        control.apply_controls(layout, record)
        say(f"{record.issue.identifier} is stopped. `symphony-tick retry` lets it go on.")
    if everything:
        say("Ticks still start other issues, unless you run `symphony-tick pause`.")


@click.command()
@with_layout
def pause(layout: Layout) -> None:
    """Start nothing new. Running agents end after their present turn."""
    from symphony_tick.registry import ledger

    _require_workflow(layout)
    with ledger.editing(layout) as shared:
        shared.paused_at = shared.paused_at or time.time()
    say(
        "Paused. `symphony-tick resume` goes on; `symphony-tick stop --all` ends running turns now."
    )


@click.command()
@with_layout
def resume(layout: Layout) -> None:
    """Lift a pause, and any hold."""
    from symphony_tick.registry import ledger

    _require_workflow(layout)
    with ledger.editing(layout) as shared:
        was_held = shared.paused_at or shared.hold or shared.host_holds
        shared.paused_at, shared.hold, shared.host_holds = None, None, {}
    say("Resumed: the next tick starts work." if was_held else "Nothing was paused or on hold.")


def _require_workflow(layout: Layout) -> None:
    """Pausing the wrong folder must not look like success."""
    if not (layout.state.exists() or layout.workflow.exists()):
        raise UsageFault(
            "missing_workflow_file", f"{layout.workflow} does not exist. Name one with -w."
        )


def _unfinished(layout: Layout, identifier: str, *, ask_tracker: bool = False) -> "Record":
    from symphony_tick.registry import records
    from symphony_tick.registry.record import Status, new_record

    record = records.find(layout, identifier)
    is_open = record is not None and record.status is not Status.FINISHED
    if record and is_open and (not ask_tracker or record.status is Status.RUNNING):
        return record
    try:
        settings, scope, issue = find_issue(layout, identifier)
    except Fault:
        if record and is_open:
            return record  # The message can wait in the inbox until the tracker is back.
        raise
    if settings.tracker.is_terminal(issue.state):
        raise UsageFault(
            "issue_finished", f"{issue.identifier} is finished ({issue.state}). Reopen it first."
        )
    if not layout.shard.owns(issue.id):
        raise UsageFault(
            "other_shard", f"{issue.identifier} belongs to shard {layout.shard.owner_of(issue.id)}."
        )
    record = record or new_record(scope, issue)
    record.status = record.status if is_open else Status.HANDED_OFF
    return record
