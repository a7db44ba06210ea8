"""What only an account without privileges can show, for a user that exists only in a namespace."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
UNSHARE = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
SANDBOX = "test_the_agent_commits_and_cannot_plant_code_or_read_secrets[clone-outside_tmp]"


@pytest.fixture
def as_ordinary_user(outside_tmp):
    """Runs one test there."""
    tools = ("cron", "crontab", "unshare", "useradd", "setpriv")
    if missing := [name for name in tools if not shutil.which(name, path=PATH)]:
        pytest.skip(f"needs {', '.join(missing)}")
    if os.geteuid() or subprocess.run([*UNSHARE, "true"], env={"PATH": PATH}).returncode:
        pytest.skip("needs root, with mount and PID namespaces, to make a scratch user")
    if "overlay" not in Path("/proc/filesystems").read_text():
        pytest.skip("needs overlayfs, for a private /etc")
    outside_tmp.chmod(0o755)

    def run(test, shell="/bin/bash"):
        folders = sorted({sys.base_prefix, sys.prefix, str(HERE.parents[1])})
        machine = [*UNSHARE, "bash", HERE / "scratch_machine.sh", outside_tmp, shell, *folders]
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", "tmp"]
        done = subprocess.run(
            [*machine, "--", sys.executable, "-m", "pytest", *options, f"{HERE.parent}/{test}"],
            env={"PATH": PATH},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            umask=0o022,
        )
        assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout

    return run


def test_cron_takes_an_issue_to_its_hand_off(as_ordinary_user):
    # What `useradd` gives by default, and the agent's commands then run under.
    as_ordinary_user("scaling/as_ordinary_user.py::test_cron", shell="/bin/sh")


def test_the_sandbox_holds(as_ordinary_user):
    as_ordinary_user(f"e2e/test_sandbox.py::{SANDBOX}")


def test_a_workspace_with_read_only_folders_is_rescued_and_removed(as_ordinary_user):
    as_ordinary_user("scaling/as_ordinary_user.py::test_read_only_folders")
