"""What an agent's sandbox may write, only read, or not see at all."""

import posixpath
from pathlib import Path

from symphony_tick.codex import policy
from symphony_tick.registry.layout import Layout
from symphony_tick.workflow.settings import Settings
from symphony_tick.workspace import git
from symphony_tick.workspace.host import Host

# Commands need these parts of CODEX_HOME. The rest holds the login and other threads.
_SHARED_IN_CODEX_HOME = ("skills", "plugins", "packages", "tmp")


def sandbox_paths(
    host: Host, workspace: str, codex_home: str | None, layout: Layout, settings: Settings
) -> policy.Paths:
    codex = settings.codex
    extra = [str(root) for root in policy.turn_policy(codex).get("writableRoots") or ()]
    # The root is listed because it may lie under /tmp, which the sandbox can otherwise write.
    writable, read_only, denied = [workspace, *extra], [posixpath.dirname(workspace)], []
    if read_only[0] in extra:
        read_only = [posixpath.join(read_only[0], ".symphony")]
    if codex_home:
        denied.append(codex_home)
        read_only += [posixpath.join(codex_home, name) for name in _SHARED_IN_CODEX_HOME]
    if not host.name:
        denied += map(str, _our_private_places(layout))
        read_only += filter(None, (str(layout.workflow), settings.tracker.provider.get("path")))
    kinds = host.kinds([*writable, *read_only, *denied])
    writable, read_only, denied = (
        [path for path in paths if kinds[path]] for paths in (writable, read_only, denied)
    )
    if repository := git.prepare_for_sandbox(host, workspace):
        (writable if codex.allow_commits else read_only).extend(repository.writable)
        read_only += repository.read_only
    return policy.Paths(writable, read_only, denied)


def _our_private_places(layout: Layout) -> set[Path]:
    """Those of the person's other workflows too."""
    others = (path.parent for path in layout.locks.parent.glob(f"*/{layout.ticks.name}"))
    usual_env_file = Layout.of(layout.workflow, home=layout.home).env_file
    return {layout.state, layout.env_file, layout.locks, usual_env_file, *others}
