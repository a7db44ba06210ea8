"""Notifications fire once each, and a bad receiver holds nothing up."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.calls.append((self.path, json.loads(body or "null")))
            server.may_answer.wait()
            self.send_response(500 if "broken" in self.path else 200)
            self.end_headers()

        do_GET = do_POST

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.calls, server.may_answer = [], threading.Event()
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.may_answer.set()
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.may_answer.set()
    server.shutdown()


def test_each_kind_of_event_fires_once(linear, receiver):
    linear.configure(
        notify={"command": "cat >> ~/notices", "webhook": f"{receiver.url}/hook"},
        limits={"tokens_per_issue": 5},
    )
    handed, asking, costly = (
        linear.tracker.add(title) for title in ("<!channel> $(id)", "Asks", "Costly")
    )
    linear.play(linear.hand_off(handed), issue=handed)
    linear.play(["ask", "Which?"], issue=asking)
    linear.play(["tokens", 9], ["gate", "never"], issue=costly)
    linear.tick_and_finish()
    linear.play(["fail", "unauthorized"])
    linear.tracker.add("Logged out")
    for failure in (None, "down", "down", None, None):
        linear.tracker.fail(failure)
        linear.tick_and_finish(status=None)

    notices = [json.loads(line) for line in (linear.home / "notices").read_text().splitlines()]
    kinds = [notice["event"] for notice in notices]
    assert sorted(kinds[:3]) == ["handoff", "parked", "question"] and kinds[3:] == [
        "hold",
        "tick_failed",
        "tick_recovered",
    ]
    texts = {body["event"]: body["text"] for _, body in receiver.calls}
    assert (
        len(receiver.calls) == 6
        and f"{handed} (&lt;!channel&gt; $(id)) was handed off" in texts["handoff"]
    )


def test_the_heartbeat_follows_only_a_healthy_tick_and_may_hang(linear, receiver):
    linear.configure(notify={"heartbeat_url": f"{receiver.url}/broken-0123456789"})
    linear.tracker.fail("down")
    linear.tick_and_finish(status=1)
    assert receiver.calls == []
    linear.tracker.fail(None)
    receiver.may_answer.clear()

    linear.tick()
    linear.wait_for(lambda: receiver.calls)
    assert linear.processes(), "the tick has ended while the call still hangs"
    receiver.may_answer.set()
    linear.wait_until_quiet()
    (warning,) = linear.events("warning")
    assert "heartbeat_url failed" in warning["message"] and "0123456789" not in warning["message"]
