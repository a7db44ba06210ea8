"""Keeping tokens and logins out of a checkpoint."""

import base64
import io
import json
import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from symphony_tick.checkpoint.setting import Setting
from symphony_tick.text import SHORTEST_SECRET
from symphony_tick.workspace.snapshot import FILES, check

# A value that only looks secret by its name is left alone if it is short enough to be a word.
_SHORTEST_GUESS = 16
_BLOCK = 1 << 20
_LOGINS = re.compile(
    rb"(://)(?:[^\s/@:\"\\]{1,200}:[^\s/@\"\\]{1,500}|[^\s/@:\"\\]{16,500})(?=@)"
    rb"|((?i:authorization: ?(?:basic|bearer|token) ))[\w.~+/=-]{8,}"
)


class Scrubber:
    def __init__(self, setting: Setting) -> None:
        environment = setting.environment
        guesses = [*environment.values_to_redact(), *_login_values(setting.codex_home)]
        values = {value for value in environment.secret_values if len(value) >= SHORTEST_SECRET}
        values |= {value for value in guesses if len(value) >= _SHORTEST_GUESS and value[0] != "/"}
        forms = {form for value in values for form in _forms(value)}
        self._secrets = sorted(forms, key=len, reverse=True)

    def values(self, content: bytes) -> bytes:
        """Masks the secrets that we know, keeping the length, on which offsets may depend."""
        for secret in self._secrets:
            content = content.replace(secret, b"[secret]".ljust(len(secret), b"*"))
        return content

    def output(self, content: bytes) -> bytes:
        """For what commands printed, where a login in a URL or a header is masked too."""

        def mask(match: re.Match[bytes]) -> bytes:
            return (match[1] or match[2]).ljust(len(match[0]), b"*")

        return _LOGINS.sub(mask, self.values(content))

    def snapshot(self, path: Path) -> list[str]:
        """Replaces a snapshot that holds a secret with one that does not. Says what it changed."""
        check(path)
        if not self._secrets:
            return []
        with tarfile.open(path, "r:") as outer:
            with tarfile.open(None, "r:gz", outer.extractfile(FILES)) as files:
                masked = [name for name, file in _files(files) if self._is_in(_blocks(file))]
            parts = [
                name.removesuffix("pack")
                for name, file in _files(outer)
                if name.endswith("/pack") and self._is_in(_objects(file))
            ]
            if not masked and not parts:
                return []
            draft = path.with_name("scrubbed")
            with tarfile.open(draft, "w") as clean:
                self._rewrite(outer, clean, masked, parts)
        draft.replace(path)
        notes = [f"a secret in {name.removeprefix('./')} is masked" for name in masked]
        if parts:
            notes.append("a commit or staged file holds a secret, so only the files are carried")
        return notes

    def _rewrite(
        self, outer: tarfile.TarFile, clean: tarfile.TarFile, masked: list[str], parts: list[str]
    ) -> None:
        replaced: dict[str, bytes] = {}
        for part in parts:
            replaced |= _without_commits(outer, part)
        packed = io.BytesIO()
        with (
            tarfile.open(None, "r:gz", outer.extractfile(FILES)) as files,
            tarfile.open(None, "w:gz", packed, compresslevel=3) as rewritten,
        ):
            for entry in files:
                file = files.extractfile(entry) if entry.isfile() else None
                if file and entry.name in masked:
                    file = io.BytesIO(self.values(file.read()))
                rewritten.addfile(entry, file)
        replaced[FILES] = packed.getvalue()
        for entry in outer:
            if entry.isfile() and not entry.name.startswith(tuple(parts)) and entry.name != FILES:
                clean.addfile(entry, outer.extractfile(entry))
        for name, content in replaced.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            clean.addfile(entry, io.BytesIO(content))

    def _is_in(self, blocks: Iterator[bytes]) -> bool:
        window = b""
        for block in blocks:
            window = window[-len(self._secrets[0]) :] + block
            if any(secret in window for secret in self._secrets):
                return True
        return False


def _without_commits(outer: tarfile.TarFile, part: str) -> dict[str, bytes]:
    """The part as it was at its last published commit, on the same branch. Nothing if none."""
    old = {name[len(part) :]: file.read() for name, file in _files(outer) if name.startswith(part)}
    if not (start := old.get("origin", b"").strip()):
        return {}
    prefix, kind, _, branch, _ = old["about"].split(b"\0")
    new = old | dict.fromkeys(("pack", "stashes", "conflicts", "tags", "made"), b"")
    new |= {"about": b"\0".join((prefix, kind, start, branch, b"")), "staged": start}
    new["branches"] = b"%s %s\n" % (start, branch)
    return {part + name: content for name, content in new.items() if "/" not in name}


def _files(archive: tarfile.TarFile) -> Iterator[tuple[str, IO[bytes]]]:
    for entry in archive:
        if entry.isfile() and (file := archive.extractfile(entry)):
            yield entry.name, file


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_BLOCK), b"")


def _objects(pack: IO[bytes]) -> Iterator[bytes]:
    """The content of a git pack whose deltas name their bases by offset."""
    for _ in range(int.from_bytes(pack.read(12)[8:])):
        first = pack.read(1)[0]
        # The rest of the size, and then a delta's offset: both end at a byte without the top bit.
        for _ in range((first >> 7) + (first >> 4 & 7 == 6)):
            while pack.read(1)[0] & 0x80:
                pass
        inflater = zlib.decompressobj()
        while not inflater.eof and (block := pack.read(8192)):
            yield inflater.decompress(block)
        pack.seek(-len(inflater.unused_data), os.SEEK_CUR)


def _forms(value: str) -> set[bytes]:
    """As it is, inside JSON, and as a CI checkout puts it in git's config."""
    raw = os.fsencode(value)
    return {raw, json.dumps(value)[1:-1].encode(), base64.b64encode(b"x-access-token:" + raw)}


def _login_values(codex_home: Path) -> list[str]:
    found: list[str] = []

    def collect(fields: dict[str, Any]) -> None:
        secret = (
            value for name, value in fields.items() if name.lower().endswith(("key", "token"))
        )
        found.extend(value for value in secret if isinstance(value, str))

    with suppress(OSError, ValueError):
        json.loads((codex_home / "auth.json").read_bytes(), object_hook=collect)
    return found
