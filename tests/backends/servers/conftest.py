import threading

import pytest
import tiny
from stand_ins import StandIn

from zseval.backends.servers import connection


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE_SECONDS", 0.002)


@pytest.fixture
def server(request):
    """A stand-in for vLLM, or for the kind of server that the test is given as a parameter."""
    with StandIn(getattr(request, "param", "vllm"), tiny.model(), tiny.tokenizer()) as stand_in:
        threading.Thread(target=stand_in.serve_forever, args=(0.01,), daemon=True).start()
        yield stand_in
        stand_in.shutdown()
