"""Work that is kept outside a workspace: rescued from one, or carried here by a checkpoint.

Either is a folder with a snapshot and a note of what it is. The folder appears whole or not at all.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from symphony_tick.errors import Fault, UsageFault
from symphony_tick.issue import normal
from symphony_tick.registry import stored
from symphony_tick.registry.files import make_private_folder, names_in, write_json
from symphony_tick.registry.layout import Layout
from symphony_tick.registry.record import Record
from symphony_tick.workspace.host import Host

ABOUT = "about.json"
SNAPSHOT = "snapshot.tar"
_DAY_S = 86_400


@dataclass(frozen=True)
class About:
    issue_id: str
    issue_identifier: str
    title: str
    saved_at: float
    thin: bool
    """Whether it needs the remote for what was published."""
    unpublished: bool = True
    version: int = stored.VERSION


def rescue(layout: Layout, host: Host, record: Record) -> Path | None:
    """Saves what exists nowhere else. None if there is nothing; raises if it cannot be saved."""
    kept = keep_carried(layout, record)
    if not record.workspace or host.kind(record.workspace) != "folder":
        return kept
    if not host.name and not os.listdir(record.workspace):
        return kept
    with _draft_in(layout.rescued) as draft:
        if not save_work(host, record, draft, thin=False):
            return kept
        return publish(draft, _new_folder(layout, record))


def save_work(host: Host, record: Record, folder: Path, *, thin: bool) -> bool:
    """Fills a folder from the record's workspace. Says whether anything is unpublished."""
    from symphony_tick.workspace import snapshot

    assert record.workspace
    unpublished = snapshot.pack(host, record.workspace, record.base, folder / SNAPSHOT, thin=thin)
    if unpublished or thin:
        snapshot.check(folder / SNAPSHOT)
        issue = record.issue
        about = About(issue.id, issue.identifier, issue.title, time.time(), thin, unpublished)
        write_json(folder / ABOUT, about, durable=False)
    return unpublished


def publish(draft: Path, folder: Path) -> Path:
    """Moves saved work into place, so that it survives a power cut."""
    for path in (draft / SNAPSHOT, draft / ABOUT, draft):
        flush(path)
    make_private_folder(folder.parent)
    draft.rename(folder)
    flush(folder.parent)
    return folder


def has_carried(layout: Layout, record: Record) -> bool:
    return (layout.carried / record.key / ABOUT).exists()


def unpack_carried(
    layout: Layout, host: Host, record: Record, variables: Mapping[str, str]
) -> None:
    """Lays carried work over the workspace that `after_create` has just made.

    If the remote has lost what it stands on, it becomes rescued work, so the next try starts clean.
    """
    from symphony_tick.workspace import snapshot

    assert record.workspace
    stored.read(About, layout.carried / record.key / ABOUT)  # Refuses a newer format.
    try:
        snapshot.unpack(host, layout.carried / record.key / SNAPSHOT, record.workspace, variables)
    except snapshot.HistoryGone as fault:
        fix = " The next run starts from a fresh workspace."
        if keep_carried(layout, record):
            fix += f" `symphony-tick rescue restore {record.issue.identifier} DIR` has the files."
        raise Fault(fault.code, fault.message + fix) from None


def discard_carried(layout: Layout, record: Record) -> None:
    _discard(layout.carried / record.key)


def keep_carried(layout: Layout, record: Record) -> Path | None:
    """Turns carried work into rescued work. None if it had nothing unpublished."""
    folder = layout.carried / record.key
    about = stored.read(About, folder / ABOUT)
    if not about or not about.unpublished:
        _discard(folder)
        return None
    write_json(folder / ABOUT, replace(about, saved_at=time.time()))
    return publish(folder, _new_folder(layout, record))


def rescued(layout: Layout) -> dict[Path, About]:
    """Oldest first. A folder whose note cannot be read is left alone."""
    found = {}
    for name in names_in(layout.rescued):
        with suppress(stored.Damaged, stored.TooNew, NotADirectoryError):
            if about := stored.read(About, layout.rescued / name / ABOUT):
                found[layout.rescued / name] = about
    return dict(sorted(found.items(), key=lambda entry: entry[1].saved_at))


def matching(layout: Layout, name: str) -> list[Path]:
    """An issue's rescues, oldest first, or the one rescue that has this name."""
    return [
        folder
        for folder, about in rescued(layout).items()
        if name == folder.name or normal(name) == normal(about.issue_identifier)
    ]


def restore(host: Host, folder: Path, destination: Path) -> list[str]:
    """Returns the repositories, if any, that got only their files for want of the remote."""
    from symphony_tick.workspace import snapshot

    if os.path.lexists(destination) and (not destination.is_dir() or os.listdir(destination)):
        raise UsageFault("not_empty", f"{destination} is in use. Name a new or empty folder.")
    destination.mkdir(parents=True, exist_ok=True)
    return snapshot.unpack(host, folder / SNAPSHOT, str(destination.resolve()), lenient=True)


def expire(layout: Layout, keep_days: int, now: float) -> None:
    """Removes old rescued work, unless `keep_days` is 0, and drafts that a crash left."""
    for folder, about in rescued(layout).items():
        if keep_days and now - about.saved_at > keep_days * _DAY_S:
            _discard(folder)
    for draft in (*layout.rescued.glob(".*"), *layout.carried.glob(".*")):
        with suppress(FileNotFoundError):
            if now - draft.stat().st_mtime > _DAY_S:
                shutil.rmtree(draft, ignore_errors=True)


def _new_folder(layout: Layout, record: Record) -> Path:
    moment = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return layout.rescued / f"{record.key.rpartition('-')[0]}-{moment}-{os.urandom(3).hex()}"


@contextmanager
def _draft_in(parent: Path) -> Iterator[Path]:
    make_private_folder(parent)
    draft = tempfile.mkdtemp(prefix=".", dir=parent)
    try:
        yield Path(draft)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _discard(folder: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(folder.with_name(f".{os.urandom(6).hex()}")))


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
