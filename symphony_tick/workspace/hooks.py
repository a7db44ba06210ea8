"""Running a person's script with a time limit (spec §9.4)."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from symphony_tick.issue import Issue
from symphony_tick.registry.record import Seen
from symphony_tick.text import clip, tail
from symphony_tick.workflow.environment import Exposure
from symphony_tick.workspace.host import Host, read_tail
from symphony_tick.workspace.processes import TAG


@dataclass(frozen=True)
class Result:
    status: int | None
    """None after a timeout."""
    output: str

    @property
    def outcome(self) -> str:
        return "timed_out" if self.status is None else "failed" if self.status else "completed"


def issue_variables(issue: Issue | Seen, workspace: str) -> dict[str, str]:
    """Issue text reaches a shell only this way."""
    fields = {
        "ID": issue.id,
        "IDENTIFIER": issue.identifier,
        "STATE": issue.state,
        "BRANCH": (issue.branch_name if isinstance(issue, Issue) else None) or "",
        "LABELS": ",".join(issue.labels),
    }
    variables = {
        f"SYMPHONY_ISSUE_{name}": clip(value, 10_000)
        .replace("\0", "")
        .encode(errors="replace")
        .decode()
        for name, value in fields.items()
    }
    return {"SYMPHONY_WORKSPACE": workspace, **variables}


def run_script(
    host: Host,
    script: str,
    cwd: str,
    exposure: Exposure,
    variables: Mapping[str, str],
    timeout_s: float,
    stdin: bytes = b"",
) -> Result:
    """`variables` must hold a `TAG`. What a script leaves running is for the caller to end."""
    tag = f"{variables[TAG]}-{os.urandom(4).hex()}"
    # Files, not pipes: a background child that holds them open must not look like a timeout.
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as output:
        source.write(stdin)
        source.seek(0)
        process = host.start_script(
            script, cwd, exposure, {**variables, TAG: tag}, (source, output, output)
        )
        try:
            status = process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            status = None
            try:
                host.end_processes([tag])
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if status:
            host.confirm_reachable()
        return Result(status, tail(read_tail(output), 4000))
