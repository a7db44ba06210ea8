"""One HTTP exchange, within a deadline and a size. The only module that knows httpx."""

import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from symphony_tick import __version__
from symphony_tick.errors import Fault
from symphony_tick.text import clip
from symphony_tick.workflow.reader import is_loopback

MAX_REPLY = 32 * 1024 * 1024

_setting_up = threading.Lock()


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    """With lower-case names."""
    content: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300


def preload(https: bool) -> None:
    _httpx()
    if https:
        _tls()
    for name in ("httpcore", "certifi", "encodings.idna"):
        import_module(name)


def exchange(
    method: str,
    url: str,
    headers: Mapping[str, str],
    content: bytes | None,
    until: float,
    keep_last: int | None = None,
) -> Reply:
    """Follows no redirect. Raises TimeoutError at `until`, which is on the monotonic clock.

    httpx's timeouts are per read and leave out DNS, so the exchange has a thread of its own, which
    is abandoned at the deadline.
    """
    outcome: Future[Reply] = Future()

    def run() -> None:
        try:
            outcome.set_result(_exchange(method, url, headers, content, until, keep_last))
        except Exception as error:
            outcome.set_exception(error)

    if time.monotonic() >= until:
        raise TimeoutError
    threading.Thread(target=run, daemon=True).start()
    return outcome.result(until - time.monotonic())


def _exchange(
    method: str,
    url: str,
    headers: Mapping[str, str],
    content: bytes | None,
    until: float,
    keep_last: int | None,
) -> Reply:
    httpx = _httpx()
    headers = {"User-Agent": f"symphony-tick/{__version__}", "Accept-Encoding": "gzip", **headers}
    timeout = httpx.Timeout(max(0.001, until - time.monotonic())).as_dict()
    try:
        request = httpx.Request(
            method, url, headers=headers, content=content, extensions={"timeout": timeout}
        )
        with _setting_up:
            transport = _transport(request.url.scheme, request.url.host)
        response, body = transport.handle_request(request), bytearray()
        try:
            for chunk in response.iter_bytes():
                body += chunk
                if keep_last:
                    del body[:-keep_last]
                if len(body) > MAX_REPLY:
                    raise Fault("tracker_response", "the reply is larger than the limit of 32 MiB")
                if time.monotonic() > until:
                    raise TimeoutError
        finally:
            response.close()
    except httpx.TimeoutException:
        raise TimeoutError from None
    except TimeoutError:
        raise
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        raise Fault("tracker_request", clip(str(error) or type(error).__name__, 200)) from None
    return Reply(response.status_code, dict(response.headers), bytes(body))


def _httpx() -> Any:
    # httpx's own command line would import click, rich and pygments.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    return import_module("httpx")


@cache
def _tls() -> Any:
    return _httpx().create_ssl_context()


@cache
def _transport(scheme: str, host: str) -> Any:
    from urllib.request import getproxies, proxy_bypass

    proxies = {} if is_loopback(host) or proxy_bypass(host) else getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    if proxy and not proxy.startswith(("http://", "https://")):
        raise Fault("tracker_request", "only HTTP proxies work; set https_proxy or no_proxy")
    httpx = _httpx()
    return httpx.HTTPTransport(
        verify=_tls() if scheme == "https" else None,  # None makes no TLS context.
        proxy=proxy,
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
    )
