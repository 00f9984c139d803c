"""Retries, limits, secrets and Ctrl-C, against loopback stand-ins."""

import base64
import html
import json
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from urllib.parse import quote

import pytest
from stand_ins import SCORING_PATHS, SMALL, assert_equals_local, on_scoring, with_both_servers

import zseval
from zseval.backends.servers import connection
from zseval.backends.servers.connection import Connection
from zseval.backends.servers.dialect import Dialect
from zseval.errors import ZsevalError

TWO_ITEMS = ("-b", "sample:copa", "-f", "cloze", "--limit", "2")


@with_both_servers
def test_busy_and_cut_replies_are_asked_again_and_each_retry_is_said(server, model_folder, caplog):
    faults = iter([(429, {"Retry-After": "0.3"}), (503, {}), b'{"choices": [{"ind'])
    server.tamper = on_scoring(lambda _, reply: next(faults, reply))
    assert_equals_local(zseval.evaluate(model_folder, **SMALL, server=server.url), model_folder)
    first, second, *_ = (moment for path, _, moment in server.seen if path in SCORING_PATHS)
    assert second - first >= 0.3
    for reason in ("it answered 429", "it answered 503", "its reply was cut short"):
        assert f"failed ({reason}). Trying again" in caplog.text


def test_requests_in_flight_are_bounded(server, model_folder, monkeypatch):
    monkeypatch.setattr(Dialect, "max_calls_in_flight", 2)
    inside, counts = [], []

    def slowly(_, reply):
        inside.append(1)
        time.sleep(0.03)
        counts.append(len(inside))
        inside.pop()
        return reply

    server.tamper = on_scoring(slowly)
    zseval.evaluate(model_folder, **SMALL | {"limit": 30}, server=server.url)
    assert max(counts) <= 2 < len(counts)


def test_ctrl_c_ends_a_run_whose_server_hangs(server, model_folder):
    is_hanging, test_has_ended = threading.Event(), threading.Event()

    def hang(body, reply):
        if len(body["prompt"]) > 3:  # the checks on connecting send no more than three
            is_hanging.set()
            test_has_ended.wait()
        return reply

    server.tamper = on_scoring(hang)
    # A process that a script starts in the background would otherwise ignore Ctrl-C.
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from zseval.cli.main import main; main()"
    )
    arguments = ["run", model_folder, *TWO_ITEMS, "--server", server.url]
    with subprocess.Popen([sys.executable, "-c", program, *arguments]) as process:
        try:
            assert is_hanging.wait(120)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
            test_has_ended.set()


@pytest.mark.parametrize("how", ["key", "password"])
def test_a_secret_goes_to_that_address_and_nowhere_else(
    how, server, model_folder, zseval, tmp_path, monkeypatch, caplog
):
    caplog.set_level("DEBUG")
    secret = "not-a-real-secret"
    if how == "key":
        monkeypatch.setenv("ZSEVAL_SERVER_KEY", secret)
        url, scheme, credential = server.url, "Bearer", secret
    else:
        url = server.url.replace("//", f"//me:{secret}@")
        scheme, credential = "Basic", base64.b64encode(f"me:{secret}".encode()).decode()
    command = ("run", model_folder, *TWO_ITEMS, "--server", url)
    outputs = [zseval(*command, "--out", "run", "--json")]
    assert {header for _, header, _ in server.seen} == {f"{scheme} {credential}"}

    for refusal in ((401, {}), (307, {"Location": f"{server.url}/elsewhere"})):
        server.tamper = lambda *_, refusal=refusal: refusal
        outputs.append(zseval(*command, code=1))
    assert "/elsewhere" not in {path for path, *_ in server.seen}
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    everything = str([outputs, written, caplog.text])
    assert secret not in everything
    assert credential not in everything


@pytest.mark.parametrize("status", [401, 400])
@pytest.mark.parametrize(
    "escape",
    [
        json.dumps,
        lambda key: json.dumps(key).replace("/", "\\/").replace("&", "\\u0026"),
        lambda key: json.dumps(json.dumps(key)),
        html.escape,
        quote,
    ],
)
def test_a_key_that_comes_back_escaped_is_not_printed(status, escape, server, monkeypatch):
    key = 'made/up"key&tail'
    monkeypatch.setenv("ZSEVAL_SERVER_KEY", key)
    server.tamper = lambda *_: (status, {}, f"Wrong: {escape(key)}".encode())
    with pytest.raises(ZsevalError, match=f"answered {status}") as refusal:
        Connection(server.url).ask("/v1/models")
    assert "made" not in str(refusal.value)
    assert "tail" not in str(refusal.value)


def test_only_the_start_of_a_huge_error_is_read(server):
    error_text = b"no " * 10_000_000
    server.tamper = lambda *_: (500, {}, error_text)
    to_server = Connection(server.url)
    tracemalloc.start()
    try:
        with pytest.raises(ZsevalError, match="answered 500: no no"):
            to_server.ask("/v1/models")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < len(error_text) / 4


@pytest.mark.parametrize(
    ("reply", "name"),
    [
        ((200, {"Content-Type": "text/html"}, b"<html>Hello</html>"), "a web page"),
        ((404, {"Content-Type": "text/html; charset=utf-8"}, b"<html>No</html>"), "a web page"),
        (b"OK", "something other than JSON"),
        (b"[" + b" " * (2 << 20), "more than 1 MB"),
    ],
    ids=["page", "missing page", "text", "endless"],
)
def test_another_service_on_that_port_is_named_at_once(reply, name, server, monkeypatch):
    monkeypatch.setattr(connection, "LONGEST_REPLY_BYTES", 1 << 20, raising=False)
    server.tamper = lambda *_: reply
    with pytest.raises(ZsevalError, match=f"with {name}"):
        Connection(server.url).ask("/v1/models")
    assert len(server.seen) == 1
