"""Printing. Tracker and agent text passes through here, so it cannot drive a terminal or CI."""

import json
from typing import Any

import click

from symphony_tick.text import printable


def say(line: str = "") -> None:
    click.echo(printable(line))


def complain(message: str) -> None:
    for line in message.split("\n"):
        click.echo(f"symphony-tick: {printable(line)}", err=True)


def say_json(value: Any) -> None:
    # The escape reads back as the same text, but is no command to the Actions runner.
    click.echo(json.dumps(value, default=vars).replace("##[", "#\\u0023["))
