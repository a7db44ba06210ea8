"""A workspace's work in one file, for rescue and checkpoints. See docs/saved-work.md."""

import os
import tarfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from symphony_tick.errors import Fault
from symphony_tick.registry.layout import STATE_HOME
from symphony_tick.registry.stored import Damaged
from symphony_tick.text import tail
from symphony_tick.workspace.git import run_script
from symphony_tick.workspace.host import Host

FILES = "files.tar.gz"
MOST_BYTES = 20_000_000_000
MOST_ENTRIES = 2_000_000
TIMEOUT_S = 3600

_LACKING = 3


class HistoryGone(Fault):
    """The remote answered, but no longer has a commit that a thin snapshot stands on."""


def pack(host: Host, workspace: str, base: str | None, destination: Path, *, thin: bool) -> bool:
    """Says whether anything is unpublished. If not, only a `thin` snapshot is written.

    A thin one leaves out what the remote can supply. Any other stands alone.
    """
    kind = "thin" if thin else "whole"
    output = run_script(host, "pack", workspace, kind, base or "", timeout_s=TIMEOUT_S).stdout
    if output:
        packed = os.fsdecode(output[1:])
        try:
            host.download(packed, destination)
        finally:
            with suppress(Fault, OSError):
                host.remove(packed)
    return output[:1] == b"1"


def unpack(
    host: Host,
    snapshot: Path,
    folder: str,
    variables: Mapping[str, str] | None = None,
    *,
    lenient: bool = False,
) -> list[str]:
    """Lays a snapshot over a folder that is empty or freshly made. `variables` serve for fetching.

    If `lenient`, a repository whose history cannot be fetched gets only its saved files, and is
    named in the result.
    """
    check(snapshot)
    path = str(snapshot)
    if host.name:
        # The host has its own environment, and ours would show in the arguments of ssh.
        path, variables = f"{host.resolve(f'~/{STATE_HOME}')}/.scratch.{os.urandom(8).hex()}", None
        host.upload(snapshot, path)
    try:
        for step, given in (("existing", variables), ("rest", None)):
            arguments = (step, path, "lenient" if lenient else "")
            done = run_script(
                host,
                "unpack",
                folder,
                *arguments,
                variables=given,
                timeout_s=TIMEOUT_S,
                also_fine=_LACKING,
            )
            if done.status:
                raise HistoryGone("history_gone", tail(done.stderr, 200))
    finally:
        if host.name:
            with suppress(Fault):
                host.remove(path)
    return done.stdout.decode(errors="replace").splitlines()


def check(snapshot: Path) -> None:
    """Refuses a snapshot that would write outside its folder, or expand past the limits."""
    try:
        with tarfile.open(snapshot, "r:") as outer:
            _check_entries(outer, links=False)
            with tarfile.open(fileobj=outer.extractfile(FILES), mode="r:gz") as files:
                _check_entries(files, links=True)
    except (tarfile.TarError, ValueError, KeyError, EOFError, zlib.error, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise Damaged(snapshot) from None


def _check_entries(archive: tarfile.TarFile, *, links: bool) -> None:
    size = 0
    leaves: set[PurePosixPath] = set()
    for count, entry in enumerate(archive):
        path = within(entry.name)
        # Nothing is written through a link, or linked to through one.
        target = within(entry.linkname) if entry.islnk() else path
        if path in leaves or not leaves.isdisjoint([*path.parents, *target.parents]):
            raise ValueError(entry.name)
        if entry.isdev() and not entry.isfifo():
            raise ValueError(entry.name)
        if not (entry.isfile() or entry.isdir()):
            if not links:
                raise ValueError(entry.name)
            leaves.add(path)
        size += entry.size
        if size > MOST_BYTES or count >= MOST_ENTRIES:
            message = f"Saved work may hold {MOST_BYTES // 10**9} GB in {MOST_ENTRIES:,} files."
            raise Fault("too_large", message)


def within(name: str) -> PurePosixPath:
    """An archive's name for a file. Raises `ValueError` if it leads out of the archive."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(name)
    return path
