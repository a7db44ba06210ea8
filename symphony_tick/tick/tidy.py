"""Keeping the disk bounded, and noticing when it is nearly full."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from symphony_tick.errors import Fault
from symphony_tick.registry import records
from symphony_tick.registry.files import names_in
from symphony_tick.registry.layout import Layout
from symphony_tick.workflow.settings import Settings

TIDY_EVERY_S = 3600
KEEP_FINISHED_S = 90 * 86400
_KEEP_CACHED_S = 2 * 86400
_ENOUGH_BYTES = 500 * 1024**2
_ENOUGH_SHARE = 0.05


def low_disk(layout: Layout, settings: Settings) -> Fault | None:
    root = layout.local_root(None if settings.worker.ssh_hosts else settings.workspace.root)
    for place in (layout.state, root):
        existing = next(path for path in (place, *place.parents) if os.path.exists(path))
        disk = shutil.disk_usage(existing)
        if disk.free < min(_ENOUGH_BYTES, disk.total * _ENOUGH_SHARE):
            message = (
                f"Only {disk.free // 1024**2} MiB of disk space is free at {existing},"
                " so nothing starts. Free some."
            )
            return Fault("disk_full", message)
    return None


def expire(layout: Layout, settings: Settings, now: float) -> None:
    for path in _older(layout.finished, now - KEEP_FINISHED_S):
        key = records.key_of(path)
        if not (layout.records / path.name).exists():
            shutil.rmtree(layout.folder(key), ignore_errors=True)
            shutil.rmtree(layout.inboxes / key, ignore_errors=True)
        path.unlink()
    for path in _older(layout.cache, now - _KEEP_CACHED_S):
        path.unlink(missing_ok=True)
    if names_in(layout.rescued):
        from symphony_tick.workspace.rescue import expire as expire_rescued

        expire_rescued(layout, settings.workspace.keep_rescued_days, now)


def _older(folder: Path, moment: float) -> list[Path]:
    old = []
    for name in names_in(folder):
        with suppress(FileNotFoundError):
            if (folder / name).stat().st_mtime < moment:
                old.append(folder / name)
    return old
