import gc
import importlib
import json
import logging
import os
import sys
from typing import NamedTuple

# Tiny models gain nothing from threads, and parallel tests would fight over the cores.
os.environ["OMP_NUM_THREADS"] = "1"
# Where a test does use threads, one that waits must not spin on another test's core.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
# No test, nor a process that it starts, may reach a data set's real address.
os.environ["ZSEVAL_DATA_HOSTS"] = "127.0.0.1"
os.environ["HF_DATASETS_OFFLINE"] = "1"

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tiny")

import tiny  # noqa: E402

from zseval.cli.main import main  # noqa: E402
from zseval.results import curve_page  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers():
    # Many tests wait for a browser, a server or the disk, so one more process finds a free core.
    return (os.cpu_count() or 1) + 1


def pytest_runtest_setup():
    # Freeing a model walks through every object that is not frozen, and the libraries that the
    # earlier tests imported hold millions.
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own state and working folder."""
    monkeypatch.setenv("ZSEVAL_HOME", str(tmp_path / "home"))
    for name in ("ZSEVAL_DATA_DIR", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    yield
    logger = logging.getLogger("zseval")
    logger.handlers.clear()
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture
def no_plain_checks(monkeypatch):
    """For a test that watches a fast path's passes, and would see the self-check's too."""
    monkeypatch.setattr("zseval.backends.local.paths.plain._ROOM_FOR_A_PASS", 0)


class InThisProcess:
    """Stands in for llama.cpp's child process, each of which takes seconds to start."""

    def __init__(self, module, advice):
        self._module = importlib.import_module(module)

    def make(self, name, *arguments):
        self._served = getattr(self._module, name)(*arguments)

    def call(self, method, *arguments):
        return getattr(self._served, method)(*arguments)

    def close(self):
        pass


@pytest.fixture
def no_children(monkeypatch):
    monkeypatch.setattr("zseval.backends.llama_cpp.backend.Child", InThisProcess)
    monkeypatch.setattr("zseval.models.gguf.tokenizer.Child", InThisProcess)
    monkeypatch.setattr("zseval.backends.llama_cpp.engine.tune_process", lambda: None)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return tiny.save(tiny.model(), tmp_path_factory.mktemp("models") / "tiny")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        """What was printed, whatever the lines' breaks and the tables' spacing."""
        return " ".join(self.out.split())

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def zseval(monkeypatch, capsys):
    """Run the command in this process, and check its exit code."""

    def call(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["zseval", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        outcome = Outcome(stop.value.code or 0, *capsys.readouterr())
        assert outcome.code == code, outcome.err
        return outcome

    return call


@pytest.fixture(autouse=True)
def curve_pages(request, monkeypatch):
    """Give the report of each training's page. Starting a child and drawing are slow, so neither
    is done, but in a test that is marked `draws_curves`."""
    reports = []
    if not request.node.get_closest_marker("draws_curves"):
        monkeypatch.setattr(curve_page, "_draw_in_a_child", curve_page.draw)
        monkeypatch.setattr(curve_page.CurvePage, "draw_again", curve_page.CurvePage._draw)
        monkeypatch.setattr(
            curve_page,
            "as_html",
            lambda report, _: reports.append(report) or report.answer.encode(),
        )
    return reports
