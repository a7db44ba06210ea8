"""The command line: parse, call, print. Each command imports its work when it runs."""

import io
import sys


def main() -> None:
    if sys.platform == "win32":
        sys.exit(
            "symphony-tick needs Linux or macOS. On Windows, run it in WSL: https://aka.ms/wsl"
        )
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    from symphony_tick.cli.group import symphony_tick

    symphony_tick(prog_name="symphony-tick")
