"""A fake of each tracker, with one API. See `base.Fake`."""

from tests.fakes.linear import FakeLinear
from tests.fakes.local import FakeLocal

FAKES = {"local": FakeLocal, "linear": FakeLinear}
