"""A pull or merge request, the same whichever code host it is on."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from symphony_tick.issue import Comment
from symphony_tick.text import tail
from symphony_tick.trackers.http import each
from symphony_tick.trackers.members import Project
from symphony_tick.trackers.outgoing import WITHHELD
from symphony_tick.trackers.remote import unless_gone
from symphony_tick.workflow.settings import Feedback

MAX_LOG = 6000
_DOWNLOADED = 512 * 1024
_LOG_NOISE = re.compile(
    r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z |\x1b\[[\d;?]*[A-Za-z]|section_\w+:\d+:\S+|[\0-\b\v-\x1f]",
    re.MULTILINE,
)
_GITLAB_EPILOGUE = re.compile(r"section_start:\d+:(after_script|upload_artifacts|cleanup_file)")

Kind = Literal["changes_requested", "inline", "conversation"]


@dataclass(frozen=True)
class Check:
    key: str
    """The same on every read. A new run of the check has a new one."""
    name: str
    url: str | None = None
    summary: str = ""
    log_path: str | None = None


@dataclass(frozen=True)
class Finding:
    kind: Kind
    comment: Comment
    """Its id is unique within the pull request. A stranger's text is withheld."""
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class PullRequest:
    """The last four fields are read only while it is open, and only if `feedback` asks."""

    url: str
    number: int
    state: Literal["open", "merged", "closed"]
    created_at: float
    merged_at: float | None
    head_sha: str
    author: str | None = None
    conflict: bool | None = None
    """None while the host is working it out."""
    failed_checks: tuple[Check, ...] = ()
    green: bool = False
    """The head has checks, and all have passed. Pending or absent ones are not green."""
    findings: tuple[Finding, ...] = ()
    """Oldest first."""


class CodeHost(ABC):
    def __init__(self, project: Project, feedback: Feedback, source: Project | None = None) -> None:
        """`source` is where the branches are, if `project` takes them from a fork."""
        self.project = project
        self.source = source or project
        self.upstream: CodeHost | None = None
        self.service = project.service
        self.feedback = feedback

    def pull_request(self, branch: str) -> PullRequest | None:
        """The branch's open pull request, or else its latest."""
        with self.service.operation():
            found = [
                (self, pull) for pull in self.project.visible(lambda: [*self._of_branch(branch)])
            ]
            if (upstream := self.upstream) and not any(pull.state == "open" for _, pull in found):
                offered = unless_gone(lambda: [*upstream._of_branch(branch)], (403, 404))
                found += [(upstream, pull) for pull in offered or ()]
            if not found:
                return None
            host, pull = max(found, key=lambda each: (each[1].state == "open", each[1].created_at))
            return host._with_feedback(pull) if pull.state == "open" else pull

    def log_of(self, check: Check) -> str:
        """The end of a failed check's output, up to its failure. It is untrusted text."""
        with self.service.operation():
            path = check.log_path
            log = path and unless_gone(lambda: self.service.download_end(path, _DOWNLOADED))
        return relevant_end(log or check.summary)

    def _with_feedback(self, pull: PullRequest) -> PullRequest:
        parts = each(lambda read: read(pull), self._parts())
        findings = [finding for part in parts for finding in part.pop("findings", ())]
        findings.sort(key=lambda finding: finding.comment.created_at)
        others = {name: value for part in parts for name, value in part.items()}
        return replace(pull, findings=tuple(findings), **others)

    def _finding(self, kind: Kind, source: str, raw: Any, **place: Any) -> Finding:
        comment, author = self.project.as_comment(raw), raw[self.project.author_key]
        # A review bot's findings count. A coverage or preview bot's chatter does not.
        reviews = kind != "conversation" and self.project.is_app(author)
        is_stranger = self.project.is_stranger(author)
        comment = replace(
            comment,
            id=f"{source}-{comment.id}",
            trusted=comment.trusted or reviews,
            body=WITHHELD if is_stranger else comment.body,
        )
        return Finding(kind, comment, **place)

    @abstractmethod
    def _of_branch(self, branch: str) -> Iterable[PullRequest]: ...

    @abstractmethod
    def _parts(self) -> Iterable[Callable[[PullRequest], dict[str, Any]]]:
        """The reads that `feedback` turns on. They run together, and each gives some fields."""


def relevant_end(log: str) -> str:
    """Leaves out the clean-up that a runner logs after the failure."""
    if (error := log.rfind("##[error]")) >= 0:
        log = log[:error] + log[error:].partition("\n")[0]
    elif epilogue := _GITLAB_EPILOGUE.search(log):
        log = log[: epilogue.start()]
    return tail(_LOG_NOISE.sub("", log), MAX_LOG)
