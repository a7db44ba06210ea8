"""The embedded tracker: a folder of Markdown files that people edit by hand."""

import codecs
import fcntl
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from symphony_tick.errors import Fault, UsageFault
from symphony_tick.issue import Blocker, Comment, Issue, normal
from symphony_tick.registry.cache import Cache
from symphony_tick.registry.files import write_atomically
from symphony_tick.text import digest
from symphony_tick.trackers import fields, local_file
from symphony_tick.trackers.fields import Malformed
from symphony_tick.trackers.local_tool import LocalTool
from symphony_tick.trackers.outgoing import inert
from symphony_tick.trackers.protocol import Found, Unreadable
from symphony_tick.workflow.document import MAX_BYTES, parse_document, read_text
from symphony_tick.workflow.settings import TrackerSettings

_YEAR = 365 * 86400


def add_issue(
    folder: Path,
    title: str,
    *,
    description: str = "",
    state: str = "Todo",
    priority: int | None = None,
    labels: Sequence[str] = (),
    blocked_by: Sequence[str] = (),
) -> Issue:
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        # The counter keeps a deleted issue's name, and so its workspace, from passing to a new one.
        counter = folder / ".last-issue"
        names = [*os.listdir(folder), counter.read_text("utf-8") if counter.exists() else ""]
        numbers = re.findall(r"^LOCAL-(\d{1,9})\b", "\n".join(names), re.IGNORECASE | re.MULTILINE)
        path = folder / f"LOCAL-{max(map(int, numbers), default=0) + 1}.md"
        optional = {"priority": priority, "labels": list(labels), "blocked_by": list(blocked_by)}
        values = {"title": " ".join(title.split()), "state": state}
        text = local_file.with_fields(
            "---\n---\n",
            values
            | {name: value for name, value in optional.items() if value}
            | {"created": local_file.precise_time(time.time())},
        )
        text = local_file.with_description(text, description)
        issue = _fit_to_write(path, text)
        write_atomically(counter, f"{path.stem}\n".encode(), durable=False, mode=0o666)
        write_atomically(path, text.encode(errors="replace"), mode=0o666)
    return issue


class Adapter:
    spare_lookups = 200

    def __init__(self, settings: TrackerSettings, cache: Cache) -> None:
        self._settings = settings
        self._cache = cache
        self._folder = Path(settings.provider["path"]).resolve()
        self.scope = str(self._folder)

    @cached_property
    def tool(self) -> LocalTool:
        return LocalTool(self)

    def candidates(self) -> Found:
        # YAML is slow and finished issues pile up, so a file is parsed only when it has changed.
        key, files = f"local listing {self.scope}", self._files()
        known, listing = self._cache.get(key) or {}, {}
        results: list[Issue | Unreadable] = []
        for name, path in files.items():
            version = _version(path)
            if name in known and known[name][0] == version:
                listing[name] = known[name]
            elif isinstance(read := self._attempt(name, files), Issue):
                listing[name] = [version, read.state, read.priority, read.created_at, read.labels]
            else:
                results.append(read)
        for name, (_, state, priority, created, labels) in listing.items():
            if self._settings.is_active(state):
                slim = Issue(name, name, "", state, priority=priority, whole=False)
                results.append(replace(slim, created_at=created, labels=tuple(labels)))
            elif meant := self._misspelt(state):
                reason = f'{files[name]}: the state "{state}" is not active. Write "{meant}".'
                results.append(Unreadable(name, name, reason))
        if listing != known:
            self._cache.put(key, listing, _YEAR)
        return fields.gathered(results)

    def lookup(
        self, ids: Collection[str], comments_since: Mapping[str, float] | None = None
    ) -> Found:
        files, since = self._files() if ids else {}, comments_since or {}
        return fields.gathered(
            self._attempt(name, files, since.get(name)) for name in ids if name in files
        )

    def everything(self) -> Found:
        return self.lookup(self._files())

    def find(self, identifier: str) -> Issue | None:
        files = self._files()
        name = _named(identifier, files)
        result = self._attempt(name, files) if name else None
        if isinstance(result, Unreadable):
            raise Fault("tracker_response", result.reason)
        return result

    def comment(self, issue: Issue, text: str) -> Comment:
        return self.write_comment(issue, inert(text))

    def acknowledge(self, issue: Issue, comment: Comment) -> Comment | None:
        return self.write_comment(issue, "Received.")

    def move(self, issue: Issue, state: str) -> None:
        self.update(issue, {"state": state})

    def verify(self) -> list[str]:
        unusable = [*self.everything().unreadable, *self.candidates().unreadable]
        return list(dict.fromkeys(each.reason for each in unusable))

    def create(self, title: str, **values: Any) -> Issue:
        return add_issue(self._folder, title, **values)

    def update(self, issue: Issue, values: dict[str, Any], description: str | None = None) -> None:
        def edit(text: str) -> str:
            text = local_file.with_fields(text, values)
            return text if description is None else local_file.with_description(text, description)

        self._rewrite(issue, edit)

    def write_comment(self, issue: Issue, body: str, replacing: Comment | None = None) -> Comment:
        now = round(time.time(), 6)
        new = Comment(os.urandom(4).hex(), "symphony", body, now, now, False, True)
        comment = replace(replacing, body=body, updated_at=now) if replacing else new
        self._rewrite(issue, lambda text: local_file.with_comment(text, comment))
        return comment

    def _misspelt(self, state: str) -> str | None:
        """The active state that differs only in spaces or punctuation, as `To do` does."""
        letters = re.findall(r"[^\W_]", normal(state))
        for active in self._settings.active_states:
            if re.findall(r"[^\W_]", normal(active)) == letters:
                return None if self._settings.is_terminal(state) else active
        return None

    def _files(self) -> dict[str, Path]:
        try:
            names = sorted(os.listdir(self._folder))
        except OSError as error:
            raise Fault(
                "tracker_request",
                f"{self._folder}: {error.strerror}. Correct tracker.provider.path, "
                "or create the folder with `symphony-tick add TITLE`.",
            ) from None
        return {
            name[:-3]: self._folder / name
            for name in names
            if name.lower().endswith(".md") and name[0] != "." and name.lower() != "readme.md"
        }

    def _attempt(
        self, name: str, files: Mapping[str, Path], since: float | None = None
    ) -> Issue | Unreadable:
        try:
            text = read_text(files[name])
            modified = files[name].stat().st_mtime
            issue = replace(_parse(files[name], text), updated_at=modified)
            comments = self._comments(name, local_file.split(text)[2], modified)
        except Fault as fault:
            return Unreadable(name, name, fault.message)
        except OSError as error:
            return Unreadable(name, name, f"{files[name]}: {error.strerror}.")
        except fields.MALFORMED as error:
            return Unreadable(name, name, f"{files[name]}: {fields.describe(error)}.")
        blockers = tuple(_blocker(str(each.identifier), files) for each in issue.blocked_by)
        gated = fields.is_first_state(issue.state, self._settings)
        refusal = fields.blocked(blockers, self._settings) if gated else None
        issue = replace(issue, blocked_by=blockers, refusal=refusal)
        return issue if since is None else fields.with_comments(issue, comments, since)

    def _comments(self, name: str, section: str, modified: float) -> list[Comment]:
        """A typed comment has no date, so it keeps the file's from when it was first seen."""
        if not section:
            return []
        key = f"local comments {self.scope} {name}"
        known = self._cache.get(key) or {}
        bodies, repeats = {}, Counter[str]()
        for body in local_file.typed_comments(section):
            repeats[body] += 1
            bodies[digest(body, str(repeats[body]))] = body
        # New text in the place of text that has gone is an edit.
        edited = {new: old for new, old in zip(bodies, known, strict=False) if old not in bodies}
        seen = {
            mark: known.get(mark) or [*known.get(edited.get(mark), (mark, modified))[:2], modified]
            for mark in bodies
        }
        if seen != known:
            self._cache.put(key, seen, 10 * _YEAR)
        return local_file.our_comments(section) + [
            Comment(comment_id, "a person", bodies[mark], created, updated, True, False)
            for mark, (comment_id, created, updated) in seen.items()
        ]

    def _rewrite(self, issue: Issue, edit: Callable[[str], str]) -> None:
        files = self._files()
        if issue.id not in files:
            raise Fault("tracker_status", f"{self._folder}: there is no issue {issue.id}.")
        path = files[issue.id].resolve()
        with _locked(self._folder):
            # Reading also dates typed comments, before the write changes the file's time.
            if isinstance(result := self._attempt(issue.id, files), Unreadable):
                raise Fault("tracker_response", result.reason)
            old, text = path.read_bytes(), edit(read_text(path))
            _fit_to_write(path, text)
            text = text.replace("\n", "\r\n") if b"\r\n" in old else text
            encoding = "utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8"
            content = text.encode(encoding, errors="replace")
            write_atomically(path, content, mode=path.stat().st_mode & 0o777)


def _parse(path: Path, text: str) -> Issue:
    front, description, _ = local_file.split(text)
    written = parse_document(front, str(path)).fields
    given = {local_file.field_name(key): value for key, value in written.items()}
    if re.search(r"""(?im)^title: +[^\s"'].* #\S""", front):
        raise Malformed("YAML would cut `title` at the #; put it in quotes")
    for name in ("title", "state", "branch_name"):
        if not isinstance(given.get(name), str | None):
            raise Malformed(f"`{name}` must be text; put it in quotes")
    priority = given.get("priority")
    if priority is not None and type(priority) is not int:
        priority = fields.priority_named(str(priority))
        if priority is None:
            raise Malformed("`priority` must be 1 to 4, or urgent, high, medium or low")
    issue = Issue(
        id=path.stem,
        identifier=path.stem,
        title=(given.get("title") or "").strip(),
        state=(given.get("state") or "").strip(),
        description=description.strip() or None,
        priority=priority,
        branch_name=given.get("branch_name"),
        labels=fields.labels_of(_names(given, "labels")),
        blocked_by=tuple(Blocker(None, name, None) for name in _names(given, "blocked_by")),
        created_at=_created(given.get("created")),
    )
    return fields.checked(issue)


def _names(given: Mapping[str, Any], key: str) -> list[str]:
    value = given.get(key) or []
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise Malformed(f'`{key}` must be a list of names, such as [a, b]; put numbers in "quotes"')
    return list(filter(None, map(str.strip, names)))


def _created(value: Any) -> float | None:
    with suppress(ValueError):
        given = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else str(value))
        return given.replace(tzinfo=given.tzinfo or UTC).timestamp()
    return None


def _fit_to_write(path: Path, text: str) -> Issue:
    """Nothing is written that could not be read back."""
    try:
        if len(text.encode(errors="replace")) + text.count("\n") + 3 > MAX_BYTES:
            raise Malformed("it would be larger than the limit of 1 MiB")
        return _parse(path, text)
    except Malformed as error:
        raise UsageFault("invalid_issue", f"{path}: not written, because {error}.") from None


def _named(identifier: str, files: Mapping[str, Path]) -> str | None:
    if identifier in files:
        return identifier
    return next((name for name in files if normal(name) == normal(identifier)), None)


def _blocker(identifier: str, files: Mapping[str, Path]) -> Blocker:
    if name := _named(identifier, files):
        with suppress(Fault, OSError, *fields.MALFORMED):
            return Blocker(name, name, _parse(files[name], read_text(files[name])).state)
    return Blocker(name, name or identifier, None)


def _version(path: Path) -> str:
    try:
        stat = path.stat()
    except OSError:
        return ""
    return f"{stat.st_ino} {stat.st_ctime_ns} {stat.st_size}"


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Locks the folder itself, so that no lock file lands in the person's repository."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
