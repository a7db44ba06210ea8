# ruff: noqa: F811
import io
import json
import os
import shutil
import tarfile
import time
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from symphony_tick.cli.group import symphony_tick
from symphony_tick.errors import Fault
from symphony_tick.registry.layout import Layout
from symphony_tick.registry.record import Record, Seen
from symphony_tick.workspace import git, rescue, snapshot
from tests.workspace.repositories import contents, plant_programs, sh, site  # noqa: F401

MESS = r"""
git switch -qc side; echo side > side; git add side; git commit -qm side; git tag -am tag v1
git switch -qc work main; echo '*.txt text' > .gitattributes; printf 'x\r\n' > crlf.txt
echo key > private; chmod 600 private; git add -A; git commit -qm work
echo one > a; git stash -q; echo two > a; echo u > u; git stash -qu
echo staged > a; git add a; echo unstaged > a; rm b; git rm -q --cached day
rm -r src; ln -s ../other/src src; printf '\0\377' > $'odd \n\\n"\xff'; echo x > ./-T
chmod 755 ./-T
mkdir hollow; mkdir -m 700 closed; echo x > closed/x; ln -s nowhere dangling
git init -q 'in ner'; (cd 'in ner'; echo x > x; git add x; git commit -qm x; echo y > x)
"""
STATE = """git status --porcelain -b | sed 's/[.][.][.].*//'; git rev-parse HEAD; git ls-files -s
git for-each-ref refs/heads refs/tags; git stash list --format='%H %gs'
git fsck --no-dangling >&2; git log --all >/dev/null"""

not_as_root = pytest.mark.skipif(os.geteuid() == 0, reason="root can read anything")


@pytest.fixture
def layout(site):
    return Layout.of(site.root / "WORKFLOW.md")


def record_of(workspace):
    issue = Seen("1", "ABC-1", "A title", "Todo", None, [], "")
    base = sh(workspace, "git rev-parse -q --verify HEAD || true") or None
    return Record("ABC-1-0123456789", "scope", issue, workspace=workspace, base=base)


def command(layout, *words):
    return CliRunner().invoke(symphony_tick, ["rescue", *words, "-w", str(layout.workflow)])


def round_trip(site, layout, record):
    assert rescue.rescue(layout, site.host, record)
    shutil.rmtree(site.root / "remote.git")
    result = command(layout, "restore", "abc-1", str(site.root / "back"))
    assert result.exit_code == 0, result.output
    assert contents(site.root / "back") == contents(record.workspace)
    return site.root / "back"


def carry(site, layout, record):
    (layout.carried / record.key).mkdir(parents=True)
    rescue.save_work(site.host, record, layout.carried / record.key, thin=True)


@pytest.mark.parametrize("options", ["", "--depth 1"])
def test_everything_comes_back_without_the_remote(site, layout, options):
    record = record_of(site.clone(options))
    sh(record.workspace, MESS)
    before = contents(record.workspace, with_git=True)
    back = round_trip(site, layout, record)
    assert contents(record.workspace, with_git=True) == before
    for part in (".", "in ner"):
        assert sh(back / part, STATE) == sh(Path(record.workspace, part), STATE)


@pytest.mark.parametrize(
    "work",
    [
        "git switch -qc x; git commit -qm x --allow-empty; git switch -q main",
        "git switch -q --detach; git commit -qm x --allow-empty",
        "git commit -qm x --allow-empty; git tag t; git reset -q --hard @~",
        "echo x > a; git stash -q",
        "echo x > a; git add a; echo a > a",
        "rm a",
        "echo x > ignored; git add -f ignored",
        "cd src; git init -q; git add c; git commit -qm c",
        "git switch -qc x; echo x > a; git commit -qam x; git push -q origin x; echo y > b",
        "git switch -qc x; echo x > a; git commit -qam x; git switch -q main\n"
        "echo y > a; git commit -qam y; ! git merge x",
    ],
)
def test_each_kind_of_work_is_enough(site, layout, work):
    record = record_of(site.clone())
    sh(record.workspace, work)
    back = round_trip(site, layout, record)
    state = STATE + "; cat .git/MERGE_HEAD || true; git -C src log -1"
    assert sh(back, state) == sh(record.workspace, state)


@pytest.mark.parametrize(
    "script",
    [
        "echo x > ignored; touch a; mkdir hollow",
        "git switch -qc x; echo x > a; git commit -qam x; git push -q origin x",
        "git sparse-checkout set nothing",
        "git clone -q ../remote.git inner",
    ],
)
@pytest.mark.parametrize("kind", ["shallow", "worktree"])
def test_published_work_leaves_nothing(site, layout, script, kind):
    record = record_of(site.clone("--depth 1") if kind == "shallow" else site.worktree())
    git.prepare_for_sandbox(site.host, record.workspace)
    sh(site.worktree("neighbour"), "echo n > a; git commit -qam n; echo m > a; git stash -q")
    sh(record.workspace, script)
    assert rescue.rescue(layout, site.host, record) is None
    assert not os.listdir(layout.rescued)


def test_an_edit_that_git_was_told_to_overlook_is_saved(site, layout):
    record = record_of(site.clone())
    sh(record.workspace, "git update-index --assume-unchanged a; echo x > a")
    assert sh(round_trip(site, layout, record), "git status -s") == "M a"


def test_a_worktree_comes_back_without_its_base(site, layout):
    record = record_of(site.worktree())
    sh(record.workspace, "echo x > a; git commit -qam x; echo y > a; git stash -q; echo z > b")
    back = round_trip(site, layout, record)
    shutil.rmtree(site.root / "base")
    assert sh(back, "git show tree:a stash:a") == "x\ny"


def test_a_plain_folder_and_a_damaged_repository_are_saved_whole(site, layout):
    record = record_of(site.clone())
    commit = sh(record.workspace, "git commit -qm x --allow-empty; git rev-parse @")
    sh(record.workspace, "git config http.extraheader LOGIN; rm .git/HEAD; echo x > ignored")
    back = round_trip(site, layout, record)
    assert not (back / ".git/config").exists()
    assert sh(back, "git init -q; git rev-parse main") == commit


def test_saving_and_unpacking_run_nothing(site, layout):
    record, witness = record_of(site.clone()), site.root / "ran"
    plant_programs(record.workspace, witness)
    carry(site, layout, record)
    record.workspace = site.clone(name="fresh")
    sh(
        record.workspace,
        f"git config filter.p.smudge {witness}.sh; git config core.fsmonitor {witness}.sh",
    )
    rescue.unpack_carried(layout, site.host, record, {})
    rescue.discard_carried(layout, record)
    round_trip(site, layout, record)
    assert not witness.exists()


def test_a_second_rescue_hides_nothing_and_both_expire(site, layout):
    record = record_of(site.clone())
    for text in ("first", "second"):
        sh(record.workspace, f"echo {text} > a")
        rescue.rescue(layout, site.host, record)
    first, _ = json.loads(command(layout, "list", "--json").output)["rescued"]
    assert first["name"] in command(layout, "restore", "ABC-1", str(site.root / "2")).output
    command(layout, "restore", first["name"], str(site.root / "1"))
    assert sh(site.root, "cat 1/a 2/a") == "first\nsecond"
    assert command(layout, "restore", "ABC-1", str(site.root / "1")).exit_code == 2
    assert command(layout, "restore", "ABC-2", str(site.root / "3")).exit_code == 2
    for days, later, left in ((14, 13, 2), (0, 999, 2), (14, 15, 0)):
        rescue.expire(layout, days, time.time() + later * 86_400)
        assert len(os.listdir(layout.rescued)) == left


@pytest.mark.parametrize(
    "damage",
    [
        "echo garbage > .git/index",
        "mkfifo src/.gitignore",
        pytest.param("chmod 0 new", marks=not_as_root),
        pytest.param("mkdir shut; touch shut/x; chmod 0 shut", marks=not_as_root),
    ],
)
def test_a_failure_to_save_is_raised(site, layout, damage):
    record = record_of(site.clone())
    sh(record.workspace, f"echo x > new; {damage}")
    with pytest.raises(Fault, match="git failed"):
        rescue.rescue(layout, site.host, record)
    assert not os.listdir(layout.rescued)


@pytest.mark.parametrize("options", ["", "--depth 1"])
def test_carried_work_is_laid_over_a_fresh_clone_after_main_has_moved(site, layout, options):
    record = record_of(site.clone(options))
    old = record.workspace
    sh(old, MESS)
    carry(site, layout, record)
    site.move_main()
    site.move_main("further")
    record.workspace = site.clone(options, name="fresh")
    sh(record.workspace, "echo built > ignored")
    rescue.unpack_carried(layout, site.host, record, {})
    os.unlink(f"{record.workspace}/ignored")
    assert contents(record.workspace) == contents(old)
    assert sh(record.workspace, STATE) == sh(old, STATE)
    assert sh(record.workspace, "git merge-base HEAD origin/main") == record.base
    assert git.changes(site.host, record.workspace, record.base) == git.changes(
        site.host, old, record.base
    )


SUBMODULE = "git -c protocol.file.allow=always submodule -q"
CLONE = "git clone -q $URL ."


@pytest.mark.parametrize(
    ("after_create", "work"),
    [
        ("true", "mkdir -p d/e; echo x > d/e/f; ln d/e/f same; chmod 500 d/e"),
        ("git init -q", "echo x > a; git add a; echo y > b"),
        ("git init -q", "git remote add origin ../remote.git; git pull -q origin main; rm a"),
        ("git init -q --object-format=sha256", "echo x > a; git add a; git commit -qm x; rm a"),
        ("git clone -q $URL one; git clone -q $URL two", "rm one/a; echo x > two/b; echo y > c"),
        ("git clone -q --filter=blob:none $URL .", "echo x > a; git commit -qam x; echo y > b"),
        (f"{CLONE}; git update-index --split-index", "rm a; mkdir a; echo x > a/b"),
        (f"{CLONE}; {SUBMODULE} add $URL sub", "cd sub; echo x > a; git commit -qam x; rm b"),
        (CLONE, "git worktree add -q inner; cd inner; echo x > a; git commit -qam x"),
        (
            CLONE,
            "git switch -qc x; echo x > a; git commit -qam x; git switch -qc y main\n"
            "echo y > a; git commit -qam y; ! git rebase x",
        ),
    ],
)
def test_every_shape_of_workspace_is_both_carried_and_rescued(site, layout, after_create, work):
    old, fresh = site.root / "old", site.root / "fresh"
    sh(site.root / "remote.git", "git config uploadpack.allowFilter true")
    for folder in (old, fresh):
        folder.mkdir()
        sh(folder, f"URL={site.url}; {after_create}")
    record = record_of(str(old))
    sh(old, work)
    carry(site, layout, record)
    rescue.unpack_carried(layout, site.host, replace(record, workspace=str(fresh)), {})
    rescue.discard_carried(layout, record)
    back = round_trip(site, layout, record)
    assert contents(fresh) == contents(old)
    state = """for d in . one two sub inner; do [ ! -e $d/.git ] ||
        (cd $d; git status -s; git log -1 || true; git status | grep -c rebas || true); done"""
    assert sh(fresh, state) == sh(old, state) == sh(back, state)


def test_a_pushed_branch_is_fetched_and_not_carried(site, layout):
    record = record_of(site.clone("--depth 1"))
    git.prepare_for_sandbox(site.host, record.workspace)
    head = sh(
        record.workspace,
        "git switch -qc x; head -c 500000 /dev/urandom > big; git add big; git commit -qm big\n"
        "git push -q origin x; git rev-parse @",
    )
    carry(site, layout, record)
    assert (layout.carried / record.key / rescue.SNAPSHOT).stat().st_size < 100_000
    site.move_main()
    record.workspace = site.clone("--depth 1", name="fresh")
    rescue.unpack_carried(layout, site.host, record, {})
    assert (
        sh(record.workspace, "git rev-parse @ origin/x; git status -sb") == f"{head}\n{head}\n## x"
    )
    assert rescue.rescue(layout, site.host, record) is None


def test_a_worktree_is_carried_to_another_base(site, layout):
    record = record_of(site.worktree())
    old = record.workspace
    sh(old, "echo x > a; git commit -qam x; git switch -qc next; echo y > b")
    carry(site, layout, record)
    site.move_main()
    record.workspace = site.worktree("again", base="new base")
    rescue.unpack_carried(layout, site.host, record, {})
    assert contents(record.workspace) == contents(old)
    assert sh(record.workspace, "git branch --show-current; git show tree:a") == "next\nx"


def test_carried_work_waits_for_the_remote_and_outlives_its_branch(site, layout):
    record = record_of(site.clone())
    sh(record.workspace, "git switch -qc x; git commit -qm x --allow-empty; git push -q origin x")
    sh(record.workspace, "echo mine > new")
    carry(site, layout, record)
    sh(site.root / "remote.git", "git branch -D x; git gc -q --prune=now")
    record.workspace = site.clone(name="fresh")
    sh(site.root, "mv remote.git away")
    with pytest.raises(Fault, match="Cannot fetch"):
        rescue.unpack_carried(layout, site.host, record, {})
    assert rescue.has_carried(layout, record)
    sh(site.root, "mv away remote.git")
    with pytest.raises(Fault, match="no longer has"):
        rescue.unpack_carried(layout, site.host, record, {})
    assert not rescue.has_carried(layout, record)
    assert "only its new" in command(layout, "restore", "ABC-1", str(site.root / "back")).output
    assert sh(site.root, "cat back/new") == "mine"


def test_carried_work_that_no_worker_unpacked_is_rescued(site, layout):
    record = record_of(site.clone("--depth 1"))
    sh(record.workspace, "echo x > a; git commit -qam x; echo y > b")
    carry(site, layout, record)
    old, record.workspace = record.workspace, None
    assert rescue.rescue(layout, site.host, record)
    assert command(layout, "restore", "ABC-1", str(site.root / "back")).exit_code == 0
    assert contents(site.root / "back") == contents(old)


@pytest.mark.parametrize("names", [["../out"], ["/out"], ["link", "link/out"]])
def test_a_snapshot_that_leads_out_of_its_folder_is_refused(site, names):
    files = io.BytesIO()
    with tarfile.open(fileobj=files, mode="w:gz") as archive:
        for name in names:
            entry = tarfile.TarInfo(name)
            if name == "link":
                entry.type, entry.linkname = tarfile.SYMTYPE, str(site.root)
            archive.addfile(entry)
    with tarfile.open(site.root / "snapshot.tar", "w") as archive:
        entry = tarfile.TarInfo(snapshot.FILES)
        entry.size = files.tell()
        archive.addfile(entry, io.BytesIO(files.getvalue()))
    with pytest.raises(Fault, match="damaged"):
        snapshot.check(site.root / "snapshot.tar")
