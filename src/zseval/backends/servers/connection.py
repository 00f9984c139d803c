"""JSON over HTTP to one address, with retries, and with its secrets kept out of every message."""

import base64
import json
import logging
import os
import ssl
import threading
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

import httpx
import tenacity

from zseval.backends.servers.secrets import without_secrets
from zseval.errors import InputError, ZsevalError, first_line
from zseval.types import Record

log = logging.getLogger(__name__)

KEY_VARIABLE = "ZSEVAL_SERVER_KEY"
TIMEOUT = httpx.Timeout(300, connect=10)
ATTEMPTS = 7
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 120.0
# The longest real reply lists a whole vocabulary, at about 100 bytes a token.
LONGEST_REPLY_BYTES = 128 << 20
_ERROR_BYTES_READ = 64 << 10
_CHARACTERS_QUOTED = 200
_TEMPORARY_STATUSES = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
_CHECK_ADDRESS = "Check that --server is the address of a llama-server, vLLM or SGLang."


class RefusedError(ZsevalError):
    """The server answered, and would answer the same again."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _TemporaryError(Exception):
    """A call failed in a way that may pass, so it is worth another try."""

    def __init__(self, reason: str, seconds_to_wait: float = 0.0) -> None:
        super().__init__(reason)
        self.seconds_to_wait = seconds_to_wait


def _requested_wait(reply: httpx.Response) -> float:
    """The seconds that a reply's Retry-After header asks for. It holds a number or a date."""
    header = reply.headers.get("Retry-After", "")
    try:
        if header[:1].isdigit():
            return float(header)
        return (parsedate_to_datetime(header) - datetime.now(timezone.utc)).total_seconds()
    except (ValueError, TypeError):
        return 0.0


def _pause_seconds(state: tenacity.RetryCallState) -> float:
    """Double the pause with each attempt, or wait longer if the server asks for that."""
    seconds = FIRST_PAUSE_SECONDS * 2.0 ** (state.attempt_number - 1)
    error = state.outcome.exception() if state.outcome else None
    if isinstance(error, _TemporaryError):
        seconds = max(seconds, error.seconds_to_wait)
    return min(seconds, LONGEST_PAUSE_SECONDS)


def _is_web_page(reply: httpx.Response) -> bool:
    content_type: str = reply.headers.get("Content-Type", "")
    return content_type.startswith("text/html")


def _read_at_most(reply: httpx.Response, limit: int) -> bytearray:
    """Read a reply's body, and stop at `limit` bytes."""
    content = bytearray()
    for chunk in reply.iter_bytes():
        content += chunk[: limit - len(content)]
        if len(content) == limit:
            break
    return content


def _parsed_address(url: str) -> httpx.URL:
    """Parse what --server was given. No message repeats it, since it may hold a password."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    # In http://me:12/34@host, a password with a slash would be read as a port and a path.
    after_host = url.partition("://")[2].partition("/")[2]
    if parsed.scheme not in ("http", "https") or not parsed.host or "@" in after_host:
        raise InputError("--server takes an address such as http://localhost:8080.")
    if parsed.query:
        raise InputError(
            "What follows the ? in --server would not be sent. Drop it: MODEL names the model, "
            f"and {KEY_VARIABLE} holds the key."
        )
    return parsed


class Connection:
    def __init__(self, url: str) -> None:
        parsed = _parsed_address(url)
        public_url = parsed.copy_with(userinfo=b"", query=None, fragment=None)
        self.address = str(public_url).rstrip("/").removesuffix("/v1")
        # How often nothing listened at the address. After that, another server may be there.
        self.outages = 0
        self._closed = threading.Event()

        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(
                f"{KEY_VARIABLE} holds a character that HTTP cannot send. Set it again."
            )
        if key and parsed.userinfo:
            raise InputError(
                f"Only one of {KEY_VARIABLE} and the password in --server can be sent. Drop one."
            )
        # A compressed reply could not be cut off at a known size.
        headers = {"Accept-Encoding": "identity"}
        self._secrets: list[str] = []
        if key:
            headers["Authorization"] = f"Bearer {key}"
            self._secrets.append(key)
        elif parsed.userinfo:
            login = base64.b64encode(f"{parsed.username}:{parsed.password}".encode()).decode()
            headers["Authorization"] = f"Basic {login}"
            self._secrets += [login, parsed.password or parsed.username]
        # No proxy and no redirect, so that the key goes to this address alone.
        self._client = httpx.Client(
            base_url=self.address,
            headers=headers,
            timeout=TIMEOUT,
            trust_env=False,
            verify=ssl.create_default_context(),
        )

    def ask(self, path: str, body: Record | None = None) -> Any:
        """GET `path`, or POST `body` to it, and return the reply's JSON."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TemporaryError),
            stop=tenacity.stop_after_attempt(ATTEMPTS) | tenacity.stop_when_event_set(self._closed),
            wait=_pause_seconds,
            before_sleep=self._log_retry,
            sleep=self._pause,
            reraise=True,
        )
        try:
            return retrying(self._ask_once, path, body)
        except _TemporaryError as error:
            raise ZsevalError(
                f"{self.address} does not answer ({error}). Check that the server is running, "
                "then run the same command again; cached scores are kept."
            ) from None

    def close(self) -> None:
        """Make the threads that still use this connection give up."""
        self._closed.set()

    def _pause(self, seconds: float) -> None:
        self._closed.wait(seconds)

    def _log_retry(self, state: tenacity.RetryCallState) -> None:
        log.warning(
            "A call to %s failed (%s). Trying again in %.1f s, as attempt %d of %d.",
            self.address,
            state.outcome.exception() if state.outcome else None,
            state.upcoming_sleep,
            state.attempt_number + 1,
            ATTEMPTS,
        )

    def _quotable(self, text: str) -> str:
        """The start of a text from outside, on one line and without secrets."""
        words = without_secrets(text, self._secrets).split()
        return " ".join(words)[:_CHARACTERS_QUOTED]

    def _ask_once(self, path: str, body: Record | None) -> Any:
        if self._closed.is_set():
            raise ZsevalError("The run has ended.")
        method = "GET" if body is None else "POST"
        try:
            with self._client.stream(method, path, json=body) as reply:
                if reply.status_code in _TEMPORARY_STATUSES:
                    reason = f"it answered {reply.status_code}"
                    raise _TemporaryError(reason, _requested_wait(reply))
                if not reply.is_success or _is_web_page(reply):
                    raise self._refusal(path, reply)
                return self._read_json(path, reply)
        except httpx.RequestError as error:
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                self.outages += 1
            raise _TemporaryError(self._quotable(first_line(error))) from None

    def _refusal(self, path: str, reply: httpx.Response) -> RefusedError:
        status = reply.status_code
        answered = f"{self.address}{path} answered {status}"
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            # Its text is left out, since it may quote any part of the key.
            return RefusedError(f"{answered}. Set {KEY_VARIABLE} to the server's key.", status)
        if _is_web_page(reply):
            return RefusedError(f"{answered} with a web page. {_CHECK_ADDRESS}", status)
        text = _read_at_most(reply, _ERROR_BYTES_READ).decode(errors="replace")
        return RefusedError(
            f"{answered}: {self._quotable(text)} Check --server and the server's log.", status
        )

    def _read_json(self, path: str, reply: httpx.Response) -> Any:
        content = _read_at_most(reply, LONGEST_REPLY_BYTES)
        if len(content) == LONGEST_REPLY_BYTES:
            fault = f"more than {LONGEST_REPLY_BYTES >> 20} MB"
        elif bytes(content[:100]).lstrip()[:1] not in (b"{", b"[", b""):
            fault = "something other than JSON"
        else:
            try:
                return json.loads(content)
            except ValueError:
                raise _TemporaryError("its reply was cut short") from None
        raise RefusedError(
            f"{self.address}{path} answered with {fault}. {_CHECK_ADDRESS}", reply.status_code
        )
