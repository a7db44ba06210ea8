"""What `init` can learn from the person's own repository."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from symphony_tick.errors import UsageFault

_HOSTED = re.compile(r"(?:\w+://(?:[^/]*@)?|[^/@]+@)([\w.-]+)(?::\d+)?[:/]+(.+?)(?:\.git)?/?")


@dataclass(frozen=True)
class Repository:
    remote: str
    """Without any login in it. For a repository that has no remote, its own git folder."""
    base: str
    host: str | None
    path: str | None
    """On the host, such as acme/app."""

    @property
    def forge(self) -> str | None:
        return next((kind for kind in ("github", "gitlab") if kind in (self.host or "")), None)


def repository_at(folder: Path) -> Repository:
    def git(*words: str) -> str:
        done = subprocess.run(
            ["git", *words], cwd=folder, capture_output=True, encoding="utf-8", check=False
        )
        return "" if done.returncode else done.stdout.strip()

    if not (own := git("rev-parse", "--path-format=absolute", "--git-common-dir")):
        raise UsageFault(
            "usage", f"{folder} is not in a git repository. Run `init` in your project's clone."
        )
    names = git("remote").split()
    name = "origin" if "origin" in names or not names else names[0]
    remote = re.sub(r"^(https?://)[^/]*@", r"\1", git("config", f"remote.{name}.url")) or own
    hosted = _HOSTED.fullmatch(remote)
    if not hosted and ":" not in remote.removeprefix("file://"):
        place = Path(git("rev-parse", "--show-toplevel"), remote.removeprefix("file://")).resolve()
        remote = str(place / ".git" if (place / ".git").is_dir() else place)
    prefix = f"refs/remotes/{name}/" if names else "refs/heads/"
    usual = (
        branch
        for branch in ("main", "master")
        if git("rev-parse", "--verify", "-q", prefix + branch)
    )
    default = git("symbolic-ref", "-q", f"refs/remotes/{name}/HEAD").removeprefix(prefix)
    base = default or next(usual, "") or git("branch", "--show-current") or "main"
    return Repository(remote, base, *(hosted.groups() if hosted else (None, None)))
