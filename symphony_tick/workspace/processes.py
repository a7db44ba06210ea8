"""Telling processes apart, and ending whole trees of them, on this machine."""

import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from symphony_tick.errors import Fault
from symphony_tick.registry.record import Process

if TYPE_CHECKING:
    import psutil

TAG = "SYMPHONY_RUN"
"""In the environment of all that a run starts. It finds what `setsid` and orphaning hide."""

_GRACE_S = 1.0
_GIVE_UP_S = 10.0
_PR_SET_CHILD_SUBREAPER = 36


def identify(pid: int) -> Process | None:
    """None if the process is gone or is a zombie."""
    if sys.platform == "linux":
        # psutil's create_time() moves when the clock is set; the offset from boot does not.
        try:
            status = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            return None
        boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii").strip()
        return None if status[0] in b"ZX" else Process(pid, f"{boot}:{int(status[19])}")
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return Process(pid, str(process.create_time()))
    return None


def is_alive(process: Process | None) -> bool:
    return process is not None and identify(process.pid) == process


def send(process: Process | None, signal_number: int) -> None:
    """Signals a process, unless its pid has passed to another."""
    if process and is_alive(process):
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal_number)


def adopt_orphans() -> None:
    """Keeps descendants in this process's tree, even those that clear their environment."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap() -> None:
    """Collects ended children. Call it only while no `Popen` still wants its exit status."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def end_trees(tags: Collection[str], *, own_children: bool) -> None:
    """Ends each process whose tag begins with one of these, with all its descendants."""
    import psutil

    started = time.monotonic()
    doomed: set[psutil.Process] = set()
    while True:
        waited = time.monotonic() - started
        doomed = {process for process in doomed if _is_running(process)}
        # Looking is what costs, so it waits until those already found are gone or overdue.
        if not doomed or waited > _GRACE_S:
            doomed |= _find(tuple(tags), own_children)
            if not doomed:
                return
            if waited > _GIVE_UP_S:
                pids = ", ".join(str(process.pid) for process in doomed)
                raise Fault("processes_survive", f"Could not end process {pids}. End it by hand.")
            for process in doomed:
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGKILL if waited > _GRACE_S else signal.SIGTERM)
        time.sleep(0.01)


def _find(tags: tuple[str, ...], own_children: bool) -> set["psutil.Process"]:
    import psutil

    me, roots = os.getpid(), set()
    for pid in psutil.pids():
        if pid != me and _tag_of(pid).startswith(tags):
            roots.add(pid)
    if own_children and _has_children():
        roots.add(me)
    found: set[psutil.Process] = set()
    for pid in sorted(roots):
        with suppress(psutil.Error):
            if (root := psutil.Process(pid)) not in found:
                found |= {root, *root.children(recursive=True)}
    return {process for process in found if process.pid != me and _is_running(process)}


def _tag_of(pid: int) -> str:
    import psutil

    with suppress(OSError, psutil.Error):
        if sys.platform != "linux":
            return psutil.Process(pid).environ().get(TAG, "")
        # Ten times quicker than psutil, and each run's start reads every process.
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            value = (b"\0" + file.readall()).partition(f"\0{TAG}=".encode())[2]
        return value.partition(b"\0")[0].decode("latin-1")
    return ""


def _has_children() -> bool:
    if sys.platform == "linux":
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
    return True


def _is_running(process: "psutil.Process") -> bool:
    import psutil

    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
