"""The approval and sandbox policies that a workflow means, in today's Codex's words."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from symphony_tick.workflow.settings import CodexSettings

PROFILE = "symphony"
COMMAND_PROFILE = "symphony-commands"
"""Not `PROFILE`: a thread's would be merged with it, and a read-only one could then write."""
WORKSPACE_WRITE, READ_ONLY = "workspace-write", "read-only"
FULL_ACCESS, EXTERNAL = "danger-full-access", "external-sandbox"

# Nobody is there to approve anything, and an approval would run outside the sandbox.
REFUSALS: dict[str, dict[str, Any]] = {
    "item/commandExecution/requestApproval": {"decision": "decline"},
    "item/fileChange/requestApproval": {"decision": "decline"},
    "item/permissions/requestApproval": {"permissions": {}},
    "mcpServer/elicitation/request": {"action": "decline"},
    "execCommandApproval": {"decision": "denied"},
    "applyPatchApproval": {"decision": "denied"},
}


@dataclass(frozen=True)
class Paths:
    """Exceptions to the sandbox's own rules. Each must exist, or Codex mounts a file there."""

    writable: Sequence[str] = ()
    read_only: Sequence[str] = ()
    denied: Sequence[str] = ()


def approval_policy(codex: CodexSettings) -> Any:
    policy = codex.approval_policy
    if isinstance(policy, Mapping) and isinstance(policy.get("reject"), Mapping):
        # The old map said what to refuse; the new one says what to ask about.
        kinds = {"sandbox_approval", "rules", "mcp_elicitations", *policy["reject"]}
        return {"granular": {kind: not policy["reject"].get(kind) for kind in sorted(kinds)}}
    return "on-request" if policy == "on-failure" else policy


def turn_policy(codex: CodexSettings) -> Mapping[str, Any]:
    policy = codex.turn_sandbox_policy
    return {"type": policy} if isinstance(policy, str) else policy or {}


def sandbox_mode(codex: CodexSettings) -> str:
    """The turn's policy wins over the thread's, as it does in Codex."""
    name = str(turn_policy(codex).get("type") or codex.thread_sandbox)
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", name).lower()


def is_sandboxed(codex: CodexSettings) -> bool:
    return sandbox_mode(codex) not in (FULL_ACCESS, EXTERNAL)


def has_network(codex: CodexSettings) -> bool:
    return turn_policy(codex).get("networkAccess") in (True, "enabled")


def thread_params(
    codex: CodexSettings, paths: Paths, excluded: Sequence[str], *, read_only: bool = False
) -> dict[str, Any]:
    """For `thread/start`, and again for `thread/resume`, which forgets the sandbox and config."""
    config: dict[str, Any] = {
        # With a goal, Codex begins turns by itself, which no brake would count.
        "features.goals": False,
        # Otherwise an unreachable provider never fails the turn.
        "features.unbounded_connection_retries": False,
        "shell_environment_policy.exclude": list(excluded),
    }
    params = {"approvalPolicy": approval_policy(codex), "config": config}
    mode = READ_ONLY if read_only else sandbox_mode(codex)
    if mode in (WORKSPACE_WRITE, READ_ONLY):
        config["permissions"] = {PROFILE: _profile(codex, paths, mode)}
        # A login command first reads a snapshot in CODEX_HOME, which the sandbox hides, and /bin/sh
        # dies of that. Codex has the profile's variables already.
        config |= {"allow_login_shell": False, "features.shell_snapshot": False}
        return params | {"permissions": PROFILE}
    return params | {"sandbox": FULL_ACCESS if mode == EXTERNAL else mode}


def turn_params(codex: CodexSettings, *, read_only: bool = False) -> dict[str, Any]:
    """Any other `sandboxPolicy` on a turn would undo the thread's profile."""
    if sandbox_mode(codex) == EXTERNAL and not read_only:
        return {"sandboxPolicy": {**turn_policy(codex), "type": "externalSandbox"}}
    return {}


def command_config(codex: CodexSettings, paths: Paths, excluded: Sequence[str]) -> dict[str, Any]:
    """For Codex's launch: `command/exec` has no thread, and takes no config of its own."""
    config: dict[str, Any] = {"shell_environment_policy.exclude": list(excluded)}
    if is_sandboxed(codex):
        config[f"permissions.{COMMAND_PROFILE}"] = _profile(codex, paths, sandbox_mode(codex))
        config["default_permissions"] = ":read-only"  # Codex wants one beside any profile.
    return config


def command_params(codex: CodexSettings) -> dict[str, Any]:
    """Gives `command/exec` the restrictions of the agent's own commands."""
    if is_sandboxed(codex):
        return {"permissionProfile": COMMAND_PROFILE}
    return turn_params(codex) or {"sandboxPolicy": {"type": "dangerFullAccess"}}


def _profile(codex: CodexSettings, paths: Paths, mode: str) -> dict[str, Any]:
    policy = turn_policy(codex)
    filesystem: dict[str, str] = {}
    if mode == WORKSPACE_WRITE:
        filesystem |= dict.fromkeys(paths.writable, "write")
        for option, place in (
            ("excludeSlashTmp", ":slash_tmp"),
            ("excludeTmpdirEnvVar", ":tmpdir"),
        ):
            if policy.get(option):
                filesystem[place] = "read"
    filesystem |= dict.fromkeys(paths.read_only, "read") | dict.fromkeys(paths.denied, "deny")
    return {
        "extends": ":workspace" if mode == WORKSPACE_WRITE else ":read-only",
        "network": {"enabled": has_network(codex)},
        "filesystem": filesystem,
    }
