"""A fake of each tracker, with one API. See `base.Fake`, and `forge` for pull requests."""

from tests.fakes.asana import FakeAsana
from tests.fakes.github import FakeGitHub
from tests.fakes.gitlab import FakeGitLab
from tests.fakes.jira import FakeJira
from tests.fakes.linear import FakeLinear
from tests.fakes.local import FakeLocal

FAKES = {
    fake.kind: fake for fake in (FakeLocal, FakeLinear, FakeGitHub, FakeGitLab, FakeJira, FakeAsana)
}
