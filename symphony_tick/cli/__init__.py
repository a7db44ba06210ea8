"""The command line: parse, call, print. Each command imports its work when it runs."""

import atexit
import gc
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
    # Most of a tick is importing, which makes no garbage, and its exit frees everything anyway.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from symphony_tick.cli.group import symphony_tick

    symphony_tick(prog_name="symphony-tick")
