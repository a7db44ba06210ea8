"""The page in real Chromium."""

import pytest

from symphony_tick.registry import events
from symphony_tick.registry.record import Status
from symphony_tick.views.report import save_report
from symphony_tick.workspace.git import Changes, FileChange
from tests.views.browser import CHROMIUM, Browser
from tests.views.conftest import HOSTILE, Site
from tests.views.registries import add, ordinary_day

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")

FITS = "document.documentElement.scrollWidth <= innerWidth"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("chromium")) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    chromium.open("about:blank")
    chromium.emulate(1280)
    chromium.complaints.clear()
    return chromium


def test_hostile_text_stays_text_at_every_width_and_in_both_schemes(browser, layout, site):
    ordinary_day(layout)
    add(layout, "A-2", Status.PARKED, HOSTILE, reason=HOSTILE, state=HOSTILE)
    add(layout, "L" * 200)
    record = add(layout, "A-1", title=HOSTILE, summary=HOSTILE, url="javascript:alert(1)")
    events.log(layout, record, "check", HOSTILE, exit_code=1, output=HOSTILE)
    save_report(layout, record, Changes([FileChange(HOSTILE, "added")], f"+{HOSTILE}"))
    backgrounds = set()
    for path in ("", "issues/A-1"):
        browser.open(site.url + path)
        assert "<script>alert(1)</script>[bold]#[fg=red]{{7*7}}" in browser.text("main")
        assert "\u202e" not in browser.text("main")
        planted = "main img, main script, a[href^=javascript]"
        assert browser.value(f"document.querySelectorAll('{planted}').length") == 0
        for width, dark in ((1280, False), (800, True), (360, False), (360, True)):
            browser.emulate(width, dark=dark)
            assert browser.value(FITS), (path, width)
            backgrounds.add(browser.value("getComputedStyle(document.body).backgroundColor"))
        loaded = browser.value("performance.getEntriesByType('resource').map(each => each.name)")
        assert loaded
        assert all(url.startswith(site.url) for url in loaded)
    assert len(backgrounds) == 2
    assert browser.complaints == []


def test_an_update_keeps_the_readers_place_and_a_lost_server_is_announced(browser, viewer, layout):
    record = add(layout, "A-1")
    for number in range(80):
        events.log(layout, record, "message", f"thought {number}")
    with viewer.start("dashboard", "--port", "0") as next_line:
        browser.open(Site(next_line()).url + "issues/A-1")
        browser.value("document.querySelector('.log').scrollTop = 300")
        events.log(layout, record, "message", "a new thought")
        browser.wait_for_text(".log", "a new thought")
        assert browser.value("document.querySelector('.log').scrollTop") >= 300
        assert browser.value("document.getElementById('offline').hidden")
    browser.wait_for("!document.getElementById('offline').hidden")
