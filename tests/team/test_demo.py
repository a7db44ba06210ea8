import os
import subprocess

from tests.project import COMMAND


def test_the_demo_takes_a_goal_through_two_phases(tmp_path):
    done = subprocess.run(
        [*COMMAND, "demo", "--team", "--dir", str(tmp_path / "demo")],
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    assert "sh test.sh (after 1 failure)" in done.stdout
    assert "done      Harden the greeting\n  done      Add a farewell" in done.stdout
    assert "Farewell" in (tmp_path / "demo/workspaces/LOCAL-1/bye.sh").read_text()
