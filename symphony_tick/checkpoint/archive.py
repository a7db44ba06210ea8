"""The checkpoint file: a gzipped tar of plain files, perhaps encrypted by gpg."""

import gzip
import os
import shutil
import subprocess
import tarfile
import tempfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from symphony_tick.errors import Fault, UsageFault
from symphony_tick.registry import stored
from symphony_tick.registry.files import make_private_folder
from symphony_tick.text import tail
from symphony_tick.workspace.rescue import flush
from symphony_tick.workspace.snapshot import MOST_BYTES, MOST_ENTRIES, within

KEY = "SYMPHONY_CHECKPOINT_KEY"
MANIFEST = "manifest.json"
FREE_BYTES_KEPT = 100_000_000

_GZIP = b"\x1f\x8b"
_GPG = (b"\x8c", b"\xc3")
_LONGEST_HEADER = 65_536


@dataclass
class Manifest:
    saved_at: float
    shard: str
    first_tick_at: float | None = None
    local_scope: str | None = None
    """The local tracker's folder, on the machine that saved this."""
    committed_issues: dict[str, str] = field(default_factory=dict)
    """Git's id for each local issue as the workflow's repository had it."""
    version: int = stored.VERSION


class _Entry(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        # tarfile reads an extended header into memory, whatever size it claims.
        if not self.isfile() and self.size > _LONGEST_HEADER:
            raise ValueError(self.name)
        entry: tarfile.TarInfo = super()._proc_member(archive)  # type: ignore[misc]
        return entry


def write(folder: Path, path: Path, key: str) -> None:
    """Replaces the file only once the new one is whole and on the disk."""
    make_private_folder(path.parent)
    with tempfile.TemporaryDirectory(prefix=".checkpoint.", dir=path.parent) as drafts:
        # What is not yet encrypted stays beside the state.
        draft, plain = Path(drafts, "draft"), folder.with_suffix(".tar.gz")
        with tarfile.open(plain if key else draft, "w:gz", compresslevel=3) as archive:
            for file in sorted(folder.rglob("*")):
                if file.is_file():
                    archive.add(file, str(file.relative_to(folder)))
        if key:
            options = ["--symmetric", "--cipher-algo=AES256", "-z0", "--s2k-count=65011712"]
            done = _gpg(key, [*options, "--s2k-digest-algo=SHA512"], plain, draft)
            if done.returncode:
                raise Fault("gpg_failed", f"gpg could not encrypt {path}: {tail(done.stderr, 300)}")
        draft.chmod(0o600)
        flush(draft)
        draft.replace(path)
    flush(path.parent)


def read(path: Path, folder: Path, key: str) -> Manifest:
    """Unpacks into a new folder, having read the file to its end."""
    with path.open("rb") as file:
        opening = file.read(2)
    plain = path
    if opening.startswith(_GPG):
        if not key:
            raise UsageFault("checkpoint_key", f"{path} is encrypted. Set {KEY} to its key.")
        plain = folder.with_suffix(".tar.gz")
        done = _gpg(key, ["--decrypt", f"--max-output={path.stat().st_size}"], path, plain)
        if done.returncode or "[GNUPG:] DECRYPTION_OKAY" not in done.stdout:
            raise Fault("checkpoint_key", f"{path} is damaged, or {KEY} is not its key.")
    elif key and opening == _GZIP:
        message = f"{path} is not encrypted, though {KEY} is set. If you trust it, unset the key."
        raise Fault("checkpoint_key", message)
    try:
        _extract(plain, folder, path)
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, RecursionError):
        raise stored.Damaged(path) from None
    except (FileExistsError, NotADirectoryError):
        raise stored.Damaged(path) from None
    if not (folder / MANIFEST).is_file():
        raise Fault("damaged_file", f"{path} is not a symphony-tick checkpoint.")
    return stored.parse(Manifest, (folder / MANIFEST).read_bytes(), path)


def _extract(plain: Path, folder: Path, source: Path) -> None:
    room = min(MOST_BYTES, shutil.disk_usage(folder.parent).free - FREE_BYTES_KEPT)
    with gzip.open(plain) as stream, tarfile.open(None, "r:", stream, tarinfo=_Entry) as archive:
        for count, entry in enumerate(archive):
            room -= entry.size
            if room < 0 or count >= MOST_ENTRIES:
                limit = f"the free disk space, {MOST_BYTES // 10**9} GB or {MOST_ENTRIES:,} files"
                raise Fault("too_large", f"{source} expands to more than {limit}.")
            target, content = (
                folder / within(entry.name),
                archive.extractfile(entry) if entry.isfile() else None,
            )
            if not content:
                raise ValueError(entry.name)
            make_private_folder(target.parent)
            with target.open("xb") as file:
                shutil.copyfileobj(content, file)
            target.chmod(0o600)
            os.utime(target, (entry.mtime, entry.mtime))
        # Only padding is left, and after it the checksum.
        if len(stream.read(_LONGEST_HEADER)) == _LONGEST_HEADER:
            raise ValueError(source)


def _gpg(
    key: str, options: list[str], source: Path, output: Path
) -> "subprocess.CompletedProcess[str]":
    if not (gpg := shutil.which("gpg")):
        raise Fault("gpg_missing", f"{KEY} is set, but gpg is not installed. Install GnuPG.")
    with tempfile.TemporaryDirectory(dir=output.parent) as home:
        quiet = ["--batch", "--no-tty", "--no-options", "--no-autostart", "--no-symkey-cache"]
        passphrase = ["--pinentry-mode=loopback", "--passphrase-fd=0", "--status-fd=1"]
        return subprocess.run(
            [gpg, "--homedir", home, *quiet, *passphrase, *options, "-o", output, "--", source],
            input=key.replace("\n", " "),  # gpg reads one line.
            env={"LC_ALL": "C"},
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            check=False,
        )
