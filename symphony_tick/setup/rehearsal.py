"""A run without its turn: a scratch workspace, the hooks, Codex, the sandbox and a push."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from symphony_tick.codex import policy
from symphony_tick.codex.server import Server
from symphony_tick.errors import Fault, as_fault
from symphony_tick.issue import Issue
from symphony_tick.registry.layout import Layout
from symphony_tick.setup.finding import Finding, Level
from symphony_tick.text import tail
from symphony_tick.worker.access import sandbox_paths
from symphony_tick.workflow.load import Workflow
from symphony_tick.workspace import git, hooks, processes
from symphony_tick.workspace.hosts import open_host, workspace_root

OLDEST_GIT = (2, 31)
OLDEST_TESTED_CODEX = (0, 173)
_COMMAND_TIMEOUT_MS = 60_000
_NAME = "symphony-check"


def rehearse(
    layout: Layout, workflow: Workflow, host_name: str | None, sample: Issue | None
) -> Iterator[Finding]:
    stage = _Stage(layout, workflow, host_name, sample)
    where = f" on {host_name}" if host_name else ""
    subject = "host" if host_name else "git"
    try:
        for subject, step in stage.steps():
            for level, message in step():
                yield Finding(level, subject + where, message)
    except (Fault, OSError) as error:
        yield Finding("fault", subject + where, as_fault(error).message)
    finally:
        stage.clear()


Verdicts = Iterator[tuple[Level, str]]


class _Stage:
    """Each step needs those before it, so one that raises ends the rehearsal."""

    def __init__(
        self, layout: Layout, workflow: Workflow, host_name: str | None, sample: Issue | None
    ) -> None:
        self._layout, self._environment = layout, workflow.environment
        self._host = open_host(host_name, workflow.environment)
        self._tag = os.urandom(8).hex()
        name, labels = f"{_NAME}-{self._tag[:6]}", sample.labels if sample else ()
        # A name of its own, since a hook may make a branch or a worktree from it.
        self._issue = Issue(
            name,
            name,
            name,
            workflow.settings.tracker.active_states[0],
            labels=labels,
            branch_name=name,
        )
        self._settings = workflow.settings.routed(labels, self._issue.state)
        self._path = ""
        self._server: Server | None = None

    def steps(self) -> list[tuple[str, Callable[[], Verdicts]]]:
        return [
            ("git", self._git),
            ("workspace", self._workspace),
            ("codex", self._codex),
            ("sandbox", self._sandbox),
            ("push", self._push),
        ]

    def _git(self) -> Verdicts:
        version = self._host.run(["git", "--version"]).stdout.decode().strip()
        if _version_in(version) < OLDEST_GIT:
            raise Fault("old_git", f"{version} is too old. Install git 2.31 or later.")
        yield "ok", version

    def _workspace(self) -> Verdicts:
        host, script = self._host, self._settings.hooks.after_create
        root = host.resolve(workspace_root(self._layout, self._settings, host.name))
        self._path = host.resolve(posixpath.join(root, f".{self._issue.identifier}"))
        self._variables = hooks.issue_variables(self._issue, self._path) | {
            processes.TAG: self._tag
        }
        if not script:
            yield (
                "warning",
                (
                    "there is no hooks.after_create, so agents start in an empty folder."
                    " Add a `git clone`."
                ),
            )
            return
        exposure = self._environment.exposing(self._environment.secrets())
        result = hooks.run_script(
            host,
            script,
            self._path,
            exposure,
            self._variables,
            self._settings.hooks.timeout_ms / 1000,
        )
        if result.status == 0:
            yield "ok", f"hooks.after_create works in {root}"
        else:
            yield (
                "fault",
                (
                    f"hooks.after_create {result.outcome}:"
                    f" {tail(result.output, 300)} It must work with no terminal and no ssh agent."
                ),
            )

    def _codex(self) -> Verdicts:
        wake, self._unused_writer = os.pipe()
        self._server = server = Server(
            self._host,
            self._path,
            replace(self._settings.codex, turn_timeout_ms=_COMMAND_TIMEOUT_MS),
            self._environment,
            self._variables,
            wake,
            lambda _: None,
        )
        server.start()
        version = _version_in(server.user_agent)
        shown = ".".join(map(str, version)) or "an unknown version"
        if version < OLDEST_TESTED_CODEX:
            yield (
                "warning",
                f"{shown} starts and is logged in, but is older than any tested. Upgrade Codex.",
            )
        else:
            yield "ok", f"{shown} starts and is logged in"

    def _sandbox(self) -> Verdicts:
        server, codex = self._server, self._settings.codex
        assert server
        self._paths = policy.Paths()
        if policy.is_sandboxed(codex):
            server.prove_sandbox()
            self._paths = sandbox_paths(
                self._host, self._path, server.home, self._layout, self._settings
            )
        server.request(
            "thread/start",
            policy.thread_params(codex, self._paths, server.excluded) | {"ephemeral": True},
        )
        if policy.is_sandboxed(codex):
            yield "ok", f"{policy.sandbox_mode(codex)} works, and Codex accepts the policies"
        else:
            yield (
                "warning",
                (
                    f"{policy.sandbox_mode(codex)} lets the agent do all that you can."
                    " Prefer workspace-write."
                ),
            )

    def _push(self) -> Verdicts:
        checkout = git.checkout_of(self._host, self._path)
        if not (checkout and checkout.remote_url):
            return
        codex = self._settings.codex
        if checkout.remote_url.startswith(("/", "file://")):
            # A dry run writes nothing, so here it would prove nothing.
            yield (
                "ok",
                (
                    "the remote is a folder,"
                    " which the sandbox can push to only if it is in writableRoots"
                ),
            )
            return
        assert self._server
        self._server.restart(policy.command_config(codex, self._paths, self._server.excluded))
        is_offline = policy.is_sandboxed(codex) and not policy.has_network(codex)
        no_network = (
            "The sandbox has no network: set codex.turn_sandbox_policy to {type: workspaceWrite,"
            " networkAccess: true}."
        )
        status, output = self._as_agent(
            f"git push --dry-run origin HEAD:refs/heads/{self._issue.identifier}"
        )
        if status == 0:
            yield "ok", f"the agent can push to {checkout.remote_url}"
        else:
            fix = (
                no_network
                if is_offline
                else (
                    "Give git a credential that needs no terminal or ssh agent,"
                    " such as GH_TOKEN in the env file with `gh auth setup-git`."
                )
            )
            yield "fault", f"`git push --dry-run` failed: {output} {fix}"
        if "github" in checkout.remote_url:
            status, output = self._as_agent("gh auth status")
            fix = (
                no_network
                if is_offline
                else "Install gh, and put a GH_TOKEN other than the tracker's in the env file."
            )
            yield (
                ("warning", f"`gh auth status` failed: {output} {fix}")
                if status != 0
                else ("ok", "gh is logged in")
            )

    def _as_agent(self, command: str) -> tuple[int | None, str]:
        assert self._server
        status, output = self._server.execute(command)
        return status, tail(output, 300) or "it gave no answer."

    def clear(self) -> None:
        with suppress(Fault, OSError):
            if self._server:
                self._server.close()
            if self._path:
                self._host.end_processes([self._tag])
                self._host.remove(self._path)
        self._host.close()


def _version_in(text: str) -> tuple[int, ...]:
    found = re.search(r"\d+(\.\d+)+", text)
    return tuple(map(int, found[0].split("."))) if found else ()
