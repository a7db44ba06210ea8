"""A launch agent in the user's Library."""

import os
import plistlib
from pathlib import Path

from symphony_tick.errors import Fault
from symphony_tick.registry.files import make_private_folder, write_atomically
from symphony_tick.registry.layout import Layout
from symphony_tick.schedulers.job import Job, entry_name, run


def text(layout: Layout, job: Job) -> str:
    agent = {
        "Label": entry_name(layout),
        "ProgramArguments": job.command,
        "EnvironmentVariables": job.environment,
        "StartInterval": job.seconds,
        "RunAtLoad": True,
        "AbandonProcessGroup": True,
        "StandardErrorPath": str(_log(layout)),
    }
    return plistlib.dumps(agent, sort_keys=False).decode().replace("\t", "  ")


def install(layout: Layout, job: Job) -> None:
    make_private_folder(_log(layout).parent)
    _unload(layout)
    write_atomically(_plist(layout), text(layout, job).encode(), mode=0o644)
    try:
        run("launchctl", "bootstrap", f"gui/{os.getuid()}", str(_plist(layout)))
    except Fault:
        _plist(layout).unlink()
        raise


def remove(layout: Layout) -> bool:
    if present := _plist(layout).exists():
        _unload(layout)
        _plist(layout).unlink()
    return present


def environment(layout: Layout) -> dict[str, str] | None:
    if not _plist(layout).exists():
        return None
    return dict(plistlib.loads(_plist(layout).read_bytes()).get("EnvironmentVariables", {}))


def warnings(layout: Layout) -> list[str]:
    guarded = [layout.home / name for name in ("Desktop", "Documents", "Downloads")]
    return [
        f"macOS keeps launchd's jobs out of {folder}. Move {path} elsewhere, or give Python access."
        for path in (layout.workflow, layout.state, layout.env_file)
        for folder in (*guarded, Path("/Volumes"))
        if path.is_relative_to(folder)
    ]


def _unload(layout: Layout) -> None:
    # This fails when the agent is not loaded, which is as good.
    run("launchctl", "bootout", f"gui/{os.getuid()}/{entry_name(layout)}", check=False)


def _plist(layout: Layout) -> Path:
    return layout.home / "Library/LaunchAgents" / f"{entry_name(layout)}.plist"


def _log(layout: Layout) -> Path:
    return layout.home / "Library/Logs" / f"{entry_name(layout)}.log"
