"""One `codex app-server` process: starting it, logging it in and proving its sandbox."""

import base64
import json
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from symphony_tick import __version__
from symphony_tick.codex import policy
from symphony_tick.codex.connection import Closed, Connection, Refused
from symphony_tick.codex.failures import how_to_log_in
from symphony_tick.codex.wire import Batch, Message
from symphony_tick.errors import CommonFault, Fault, HoldKind
from symphony_tick.text import tail
from symphony_tick.workflow.environment import Environment
from symphony_tick.workflow.settings import CodexSettings
from symphony_tick.workspace.host import HIDDEN_NAMES, Host, read_tail

# A cold start, or a slow MCP server, takes longer than an ordinary reply.
_START_UP_FACTOR = 6
_KEY_VARIABLES = ("OPENAI_API_KEY", "CODEX_API_KEY")
_EPHEMERAL = "-c 'cli_auth_credentials_store=\"ephemeral\"'"
_NOT_FOUND = 127
_TIMED_OUT = 124
_OUTPUT_KEPT = 16_384
_FIX_SANDBOX = (
    "It needs unprivileged user namespaces. On Ubuntu 24.04, run `sudo sysctl -w"
    " kernel.apparmor_restrict_unprivileged_userns=0`; in a container, allow them in its profile."
)


class Killed(Fault):
    """Codex was ended from outside."""


class Server:
    def __init__(
        self,
        host: Host,
        workspace: str,
        codex: CodexSettings,
        environment: Environment,
        variables: Mapping[str, str],
        wake: int,
        listen: Callable[[Batch], None],
    ) -> None:
        self._host, self._workspace, self._codex = host, workspace, codex
        self._variables, self._wake, self._listen = variables, wake, listen
        self._exposure = environment.exposing(codex.pass_env)
        self._process: subprocess.Popen[bytes] | None = None
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._command = codex.command
        self._output = b""
        self.user_agent = ""
        self.home: str | None = None
        """CODEX_HOME, on the host."""
        self.excluded = [*self._exposure.hidden_names]
        """Variables to keep from the agent's commands, which run the login profile again."""

    def start(self) -> None:
        """Leaves Codex ready for a thread, or says why no turn could succeed."""
        self._launch(self._command)
        account = self._ask_if_supported("account/read", {})
        if account.get("requiresOpenaiAuth") and not account.get("account"):
            self._log_in()
        own_policy = self._config().get("shell_environment_policy") or {}
        # Codex would write these keys to its shell snapshots, which a kill leaves on disk.
        keys = (name for name in _KEY_VARIABLES if name not in self._codex.pass_env)
        self.excluded += [*keys, *(own_policy.get("exclude") or ())]

    def restart(self, config: Mapping[str, Any]) -> None:
        """With settings that Codex takes only at its launch."""
        options = (("-c", f"{key}={_toml(value)}") for key, value in config.items())
        self._command = _with_options(self._codex.command, " ".join(map(shlex.join, options)))
        self.close()
        self.start()
        self.excluded = list(dict.fromkeys(self.excluded))

    def execute(self, script: str, *arguments: str) -> tuple[int | None, str]:
        """Needs `policy.command_config`. Gives the status (None on a timeout) and the output."""
        limit_s, started, self._output = self._codex.turn_timeout_ms / 1000, time.monotonic(), b""
        params = {
            # No login shell: Codex has the profile's variables, with our secrets taken out.
            "command": ["bash", "-c", f"exec 2>&1; {script}", "bash", *arguments],
            "timeoutMs": self._codex.turn_timeout_ms,
            # Codex's own cap would keep the start, and the end is what tells.
            "processId": f"{started}",
            "streamStdoutStderr": True,
            "disableOutputCap": True,
            **policy.command_params(self._codex),
        }
        try:
            status = self.request("command/exec", params, limit_s + 30)["exitCode"]
        except Refused as refusal:
            message = f"{refusal}. A team needs codex.command to pass extra options on to Codex."
            raise Fault(refusal.code, message) from None
        is_late = status == _TIMED_OUT and time.monotonic() - started >= limit_s
        return None if is_late else status, self._output.decode(errors="replace")

    def prove_sandbox(self) -> None:
        """Without this, a turn would end as `completed` with every command failed."""
        probe = {"command": ["true"], "sandboxPolicy": {"type": "workspaceWrite"}}
        result = self._ask_if_supported("command/exec", probe)
        if result.get("exitCode"):
            cause = tail(str(result.get("stderr")), 200)
            raise CommonFault(
                HoldKind.SANDBOX, f"Codex's sandbox cannot start ({cause}). {_FIX_SANDBOX}"
            )

    def request(
        self, method: str, params: Message, timeout_s: float | None = None
    ) -> dict[str, Any]:
        patience = timeout_s or self._codex.read_timeout_ms / 1000 * _START_UP_FACTOR
        try:
            return self.connection.request(method, params, patience)
        except Closed:
            raise self._why_gone() from None

    def pump(self, timeout_s: float) -> None:
        try:
            self.connection.pump(timeout_s)
        except Closed:
            raise self._why_gone() from None

    def close(self) -> None:
        """Asks Codex to exit. The caller's sweep of the process tree makes sure."""
        if process := self._process:
            self._process = None
            assert process.stdin and process.stdout
            process.stdin.close()
            process.stdout.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)

    def _launch(self, command: str) -> None:
        script = f'echo; echo "{HIDDEN_NAMES}${HIDDEN_NAMES}"; {command}'
        streams = (subprocess.PIPE, subprocess.PIPE, self._stderr)
        self._process = process = self._host.start_script(
            script, self._workspace, self._exposure, self._variables, streams
        )
        assert process.stdin and process.stdout
        self.connection = Connection(
            process.stdin.fileno(), process.stdout.fileno(), self._wake, self._hear
        )
        hello = self.request(
            "initialize",
            {
                "clientInfo": {"name": "symphony-tick", "version": __version__},
                "capabilities": {"experimentalApi": True},
            },
        )
        self.connection.send({"method": "initialized"})
        self.user_agent, self.home = str(hello.get("userAgent") or ""), hello.get("codexHome")

    def _hear(self, batch: Batch) -> None:
        for line in [line for line in batch.noise if line.startswith(HIDDEN_NAMES)]:
            self.excluded += line.split()[1:]
            batch.noise.remove(line)
        for message in batch.messages:
            if message["method"] == "command/exec/outputDelta":
                self._output += base64.b64decode(message["params"]["deltaBase64"])
                self._output = self._output[-_OUTPUT_KEPT:]
        self._listen(batch)

    def _ask_if_supported(self, method: str, params: Message) -> dict[str, Any]:
        """The spec lets `codex.command` be any compatible server, which may lack these."""
        try:
            return self.request(method, params)
        except Refused:
            return {}

    def _config(self) -> dict[str, Any]:
        return self._ask_if_supported("config/read", {}).get("config") or {}

    def _log_in(self) -> None:
        """With a key from the environment, which then lives in Codex's memory alone."""
        key = next(filter(None, map(self._exposure.variables.get, _KEY_VARIABLES)), None)
        if not key:
            fix = "Run `codex login` there." if self._host.name else how_to_log_in()
            raise CommonFault(HoldKind.LOGIN, f"Codex is not logged in. {fix}")
        self.close()
        self._launch(_with_options(self._command, _EPHEMERAL))
        if self._config().get("cli_auth_credentials_store") != "ephemeral":
            message = (
                "codex.command drops extra options, so Codex would store the key."
                " Run `codex login`."
            )
            raise CommonFault(HoldKind.LOGIN, message)
        self.request("account/login/start", {"type": "apiKey", "apiKey": key.strip()})

    def _why_gone(self) -> Fault:
        assert self._process
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        status = self._process.returncode
        self._host.confirm_reachable()
        said = tail(re.sub(r"\x1b\[[\d;]*m", "", read_tail(self._stderr)), 400)
        if status == _NOT_FOUND:
            fix = "Install Codex, or symphony-tick's `codex` extra, or correct codex.command."
            return CommonFault(HoldKind.CODEX, f"Codex was not found ({said}). {fix}")
        if status is None or status < 0 or status > 128:
            return Killed("port_exit", "Codex was killed")
        return Fault(
            "port_exit", f"Codex exited with status {status}" + (f": {said}" if said else "")
        )


def _with_options(command: str, options: str) -> str:
    command, found = re.subn(r"(?<!\S)app-server\b", lambda _: f"{options} app-server", command)
    return command if found else f"{command.rstrip()} {options}"


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_toml(key)}={_toml(part)}" for key, part in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
