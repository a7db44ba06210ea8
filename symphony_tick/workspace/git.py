"""Git on the host. It runs nothing that a workspace supplies: scripts/repository.sh says how."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from symphony_tick.errors import Fault
from symphony_tick.registry.record import Checkout
from symphony_tick.text import redact, tail
from symphony_tick.workspace.host import Done, Host

LONGEST_DIFF = 500_000
LOOK_TIMEOUT_S = 120

_STATUSES = {"A": "added", "D": "deleted"}


@dataclass(frozen=True)
class GitPaths:
    """Absolute paths that exist. The most specific entry decides."""

    writable: tuple[str, ...]
    read_only: tuple[str, ...]


@dataclass(frozen=True)
class FileChange:
    path: str
    status: str
    """added, modified or deleted."""


@dataclass(frozen=True)
class Changes:
    files: list[FileChange]
    diff: str


def run_script(
    host: Host,
    name: str,
    workspace: str,
    *arguments: str,
    variables: Mapping[str, str] | None = None,
    timeout_s: float = LOOK_TIMEOUT_S,
    also_fine: int = 0,
) -> Done:
    """Runs one of scripts/, in a single round trip."""
    folder = Path(__file__).with_name("scripts")
    script = "".join((folder / f"{part}.sh").read_text("utf-8") for part in ("repository", name))
    done = host.run(
        # Under sshd, bash would read ~/.bashrc, which may print.
        ["bash", "--norc", "-c", 'eval "$(cat)"', name, workspace, *arguments],
        stdin=script.encode(),
        variables=variables,
        timeout_s=timeout_s,
        check=False,
    )
    if done.status not in (0, also_fine):
        raise Fault("git_failed", f"git failed on {workspace}: {tail(done.stderr, 400)}")
    return done


def prepare_for_sandbox(host: Host, workspace: str) -> GitPaths | None:
    """Readies a repository for commits under a read-only config. None if there is none."""
    if _lacks_repository(host, workspace):
        return None
    entries = dict.fromkeys(_fields(run_script(host, "sandbox", workspace).stdout))
    read_only = tuple(entry[1:] for entry in entries if entry[0] == "r")
    writable = tuple(entry[1:] for entry in entries if entry[1:] not in read_only)
    return GitPaths(writable, read_only) if entries else None


def fingerprint(host: Host, workspace: str) -> str:
    """Changes when the content or the commits do, ignored files and remote branches aside."""
    listing = b""
    if host.name or os.listdir(workspace):
        listing = run_script(host, "look", workspace, "fingerprint").stdout
    return hashlib.sha256(listing).hexdigest()


def files_digest(host: Host, workspace: str) -> str:
    """Like `fingerprint`, but neither a commit nor a branch changes it."""
    return hashlib.sha256(run_script(host, "look", workspace, "files").stdout).hexdigest()


def checkout_of(host: Host, workspace: str) -> Checkout | None:
    """The remote without its login, the branch as it would be pushed, and HEAD."""
    if _lacks_repository(host, workspace):
        return None
    fields = _fields(run_script(host, "look", workspace, "checkout").stdout)
    return Checkout(*(field or None for field in fields)) if fields else None


def changes(host: Host, workspace: str, base: str | None) -> Changes:
    """The issue's work since `base`, committed or not, without what upstream brought in."""
    return _changes(host, workspace, base or "", str(LONGEST_DIFF + 1), "")


def changed_since(host: Host, workspace: str, commit: str) -> list[FileChange]:
    """Every file that now differs from a commit, whoever changed it."""
    return _changes(host, workspace, commit, "0", "exactly").files


def _changes(host: Host, workspace: str, *arguments: str) -> Changes:
    if not host.name and not os.listdir(workspace):
        return Changes([], "")
    output = run_script(host, "look", workspace, "changes", *arguments).stdout
    listing, _, patch = (b"\0" + output).partition(b"\0\0")
    files = {
        entry[1:]: _STATUSES.get(entry[0], "modified")
        for entry in listing.decode(errors="replace").split("\0")[1:]
    }
    if len(patch) > LONGEST_DIFF:
        # At a line's end, so that no part of a secret escapes redaction.
        patch = patch[: patch.rfind(b"\n") + 1] + b"[The diff is cut here: it is too long.]\n"
    return Changes(
        [FileChange(*entry) for entry in sorted(files.items())],
        redact(patch.decode(errors="replace")),
    )


def _lacks_repository(host: Host, workspace: str) -> bool:
    """Saves a process here. Over SSH, asking would cost as much as the script."""
    return not host.name and host.kind(f"{workspace}/.git") is None


def _fields(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]
