"""The commands that only look: status, logs, report and dashboard."""

import click

from symphony_tick.cli.options import as_json, with_layout
from symphony_tick.cli.output import say_json
from symphony_tick.registry.layout import Layout


@click.command()
@click.argument("issue", required=False)
@as_json
@with_layout
def status(layout: Layout, issue: str | None, as_json: bool) -> None:
    """Show what the agents are doing, or why ISSUE is not running."""
    from symphony_tick.views import board, detail
    from symphony_tick.views.snapshot import Snapshot

    snapshot = Snapshot(layout)
    if issue is None:
        say_json(board.board(snapshot))
    elif record := detail.find(snapshot, issue):
        say_json(detail.detail(snapshot, record))
    else:
        say_json(detail.without_record(snapshot, issue))


logs, report, dashboard = (click.Command(name) for name in ("logs", "report", "dashboard"))
