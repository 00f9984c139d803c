"""JSON over HTTP to one address, with retries, and with its secrets kept out of every message."""

import base64
import os
import ssl
import threading
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
import tenacity

from zseval.errors import InputError, ZsevalError, first_line
from zseval.types import Record

KEY_VARIABLE = "ZSEVAL_SERVER_KEY"
TIMEOUT = httpx.Timeout(300, connect=10)
ATTEMPTS = 7
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 120.0
_PASSING = (408, 429, 502, 503, 504)


class RefusedError(ZsevalError):
    """The server answered, and would answer the same again."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _PassingError(Exception):
    def __init__(self, reason: str, retry_after: str | None = None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


def _pause(state: tenacity.RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "retry_after", None) or ""
    seconds = FIRST_PAUSE_SECONDS * 2.0 ** (state.attempt_number - 1)
    with suppress(ValueError, TypeError):  # it is a number of seconds or a date
        until = (
            float(asked)
            if asked[:1].isdigit()
            else (parsedate_to_datetime(asked) - datetime.now(UTC)).total_seconds()
        )
        seconds = max(seconds, until)
    return min(seconds, LONGEST_PAUSE_SECONDS)


class Connection:
    def __init__(self, url: str) -> None:
        try:
            parsed = httpx.URL(url)
        except httpx.InvalidURL:
            parsed = httpx.URL()
        if (
            parsed.scheme not in ("http", "https")
            or not parsed.host
            or "@" in url.partition("://")[2].partition("/")[2]
        ):
            raise InputError("--server takes an address such as http://localhost:8080.")
        bare = parsed.copy_with(userinfo=b"", query=None, fragment=None)
        self.address = str(bare).rstrip("/").removesuffix("/v1")
        self.interruptions = 0  # after one, the address may lead to another server
        self.stopped = threading.Event()
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(
                f"{KEY_VARIABLE} holds a character that HTTP cannot send. Set it again."
            )
        basic = base64.b64encode(f"{parsed.username}:{parsed.password}".encode()).decode()
        self._secrets = list(filter(None, (key, parsed.password, basic * bool(parsed.userinfo))))
        # No proxy and no redirect, so that the key goes to this address alone.
        self._client = httpx.Client(
            base_url=self.address,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            auth=(parsed.username, parsed.password) if parsed.userinfo and not key else None,
            timeout=TIMEOUT,
            trust_env=False,
            verify=ssl.create_default_context(),
        )

    def _without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "...")
        return " ".join(text.split())[:200]

    def _once(self, path: str, body: Record | None) -> Any:
        try:
            reply = self._client.request("GET" if body is None else "POST", path, json=body)
            if reply.is_success:
                return reply.json()
        except (httpx.RequestError, ValueError) as error:  # the latter, if a reply was cut short
            raise _PassingError(self._without_secrets(first_line(error))) from None
        status = reply.status_code
        if status in _PASSING:
            raise _PassingError(f"it answered {status}", reply.headers.get("Retry-After"))
        fix = (
            f"Set {KEY_VARIABLE} to its key."
            if status in (401, 403)
            else "Check --server and its log."
        )
        said = self._without_secrets(reply.text)
        raise RefusedError(f"{self.address}{path} answered {status}: {said} {fix}", status)

    def _wait(self, seconds: float) -> None:
        self.interruptions += 1
        self.stopped.wait(seconds)

    def ask(self, path: str, body: Record | None = None) -> Any:
        if self.stopped.is_set():
            raise ZsevalError("The run has ended.")
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_PassingError),
            stop=tenacity.stop_after_attempt(ATTEMPTS) | tenacity.stop_when_event_set(self.stopped),
            wait=_pause,
            sleep=self._wait,
            reraise=True,
        )
        try:
            return retrying(self._once, path, body)
        except _PassingError as error:
            raise ZsevalError(
                f"{self.address} does not answer ({error}). Start the server and run the same "
                "command again; finished scores are kept."
            ) from None
