"""The five benchmarks' readers and downloads, on the sample's files and a loopback server."""

import functools
import http.server
import io
import runpy
import shutil
import tarfile
import threading
import zipfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import scripted

from zseval.errors import InputError
from zseval.files import sha256
from zseval.tasks import catalog
from zseval.tasks.catalog import CATALOG, PAPER_FIVE, Split
from zseval.tasks.catalog_readers import read_copa
from zseval.tasks.sources import SAMPLE_FOLDER


@pytest.mark.parametrize(
    ("name", "options"), [("csqa", 5), ("copa", 2), ("obqa", 4), ("piqa", 2), ("siqa", 3)]
)
def test_the_sample_is_balanced_and_says_what_it_is(name, options):
    (benchmark,) = scripted.benchmarks(f"sample:{name}")
    golds = Counter(item.gold for _, item in benchmark.items)
    assert {len(set(item.options)) for _, item in benchmark.items} == {options}
    assert (golds.total(), len(golds)) == (30, options)
    assert max(golds.values()) - min(golds.values()) <= 1
    assert "model-written and model-labelled" in benchmark.origin


def test_each_reader_finds_the_gold():
    firsts = [benchmark.items[0][1] for benchmark in scripted.benchmarks("sample")]
    assert [item.options[item.gold] for item in firsts] == [
        "oven",
        "The toast had burned.",
        "evaporates",
        "lay a damp towel under it.",
        "grateful to Priya",
    ]


def test_copa_keeps_stray_spaces_and_never_loads_its_dtd(tmp_path):
    (tmp_path / "copa.dtd").write_text("not a DTD")
    (tmp_path / "copa.xml").write_text(
        '<!DOCTYPE c SYSTEM "copa.dtd"><c><item id="1" asks-for="effect" '
        'most-plausible-alternative="2"><p>It rained. </p><a1> Dry.</a1><a2>Wet.</a2></item></c>'
    )
    (item,) = read_copa(tmp_path / "copa.xml")
    assert (item.context, item.options, item.gold) == ("It rained. ", (" Dry.", "Wet."), 1)


def test_limit_and_sample_keep_the_items_numbers():
    def numbers(**settings):
        return [number for number, _ in scripted.benchmarks("sample:copa", **settings)[0].items]

    assert numbers(limit=3) == [0, 1, 2]
    assert numbers(sample=4, seed=0) == [3, 12, 15, 25]
    assert numbers(sample=4, seed=1) != numbers(sample=4, seed=0)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the sample as each benchmark, packed like the real one. First sources are empty."""
    root = tmp_path / "served"
    (root / "second").mkdir(parents=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    httpd = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()

    def served(file):
        content = (SAMPLE_FOLDER / file.path).read_bytes()
        target = root / "second" / file.urls[0].rpartition("/")[2]
        if target.suffix == ".zip":
            with zipfile.ZipFile(target, "a") as archive:
                archive.writestr(f"__MACOSX/{file.member}", "resource fork")
                archive.writestr(file.member, content)
        elif target.suffix == ".tgz":
            member = tarfile.TarInfo(file.member)
            member.size = len(content)
            with tarfile.open(target, "w:gz") as tar:
                tar.addfile(member, io.BytesIO(content))
        else:
            target.write_bytes(content)
        urls = [
            f"http://127.0.0.1:{httpd.server_port}/{host}/{target.name}"
            for host in ("first", "second")
        ]
        return replace(file, sha256=sha256(content), urls=tuple(urls))

    monkeypatch.setattr("zseval.tasks.download.FIRST_PAUSE_SECONDS", 0)
    for name in PAPER_FIVE:
        entry = CATALOG[name]
        files = tuple(map(served, entry.splits["dev"].files))
        monkeypatch.setitem(
            CATALOG, name, replace(entry, splits={"dev": Split(files), "harness": Split(files, 20)})
        )
    httpd.root = root
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def test_downloads_fall_back_to_the_second_source_and_then_need_no_server(server, zseval):
    assert zseval("data").out.count("verified") == 7
    server.shutdown()
    server.server_close()
    assert [b.items for b in scripted.benchmarks()] == [
        b.items for b in scripted.benchmarks("sample")
    ]
    assert scripted.benchmarks("copa", split="harness")[0].items[0][1].id == "21"


@pytest.mark.parametrize("name", ["csqa", "copa", "siqa"])
def test_a_cut_download_is_never_kept(name, server, zseval, tmp_path):
    for path in (server.root / "second").iterdir():
        path.write_bytes(path.read_bytes()[:-200])
    error = zseval("prompts", "-b", name, "--data-dir", "data", code=1).err
    assert "Could not download" in error
    assert {"csqa": "wrong SHA-256", "copa": "Error)", "siqa": "BadZipFile"}[name] in error
    assert not any(path.is_file() for path in (tmp_path / "data").rglob("*"))


def test_an_altered_file_is_never_scored(server, tmp_path, monkeypatch):
    monkeypatch.setenv("ZSEVAL_DATA_DIR", "data")
    scripted.benchmarks("piqa")
    (tmp_path / "data/piqa/valid-labels.lst").write_text("0\n" * 30)
    with pytest.raises(InputError, match=r"valid-labels\.lst is cut or altered"):
        scripted.benchmarks("piqa")


def test_with_no_server_the_error_says_which_file_to_put_where(server, zseval):
    server.shutdown()
    server.server_close()
    error = zseval("prompts", "-b", "copa", "--data-dir", "data", code=1).err
    assert "Save COPA-resources/datasets/copa-dev.xml from http" in error
    assert "as data/copa/copa-dev.xml" in error


def test_a_host_outside_the_allowed_ones_is_never_asked(server, zseval, monkeypatch):
    monkeypatch.setenv("ZSEVAL_DATA_HOSTS", "")
    assert "not in ZSEVAL_DATA_HOSTS" in zseval("data", "-b", "copa", code=1).err
    monkeypatch.setenv("ZSEVAL_DATA_HOSTS", "localhost, 127.0.0.1")
    assert "verified" in zseval("data", "-b", "copa").out


def test_a_busy_server_is_asked_again_and_an_absent_file_is_not(server, zseval, monkeypatch):
    asked, answer = [], http.server.SimpleHTTPRequestHandler.do_GET

    def busy_at_first(handler):
        asked.append(handler.path.split("/")[1])
        return handler.send_error(503) if asked.count("second") in (1, 2) else answer(handler)

    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "do_GET", busy_at_first)
    assert "verified" in zseval("data", "-b", "csqa").out
    assert asked == ["first", "second", "second", "second"]


def test_a_new_entry_with_splits_does_not_join_the_papers_five():
    source = Path(catalog.__file__)
    listing = source.with_suffix(".yaml").read_text("utf-8")
    sixth = "sixth: {title: S, credit: C, lm_eval: s, splits: {dev: {files: []}}}\n"
    Path("catalog.yaml").write_text(listing + sixth, "utf-8")
    shutil.copy(source, "catalog.py")
    shutil.copy(source.with_name("core.yaml"), "core.yaml")
    extended = runpy.run_path("catalog.py")
    assert extended["CATALOG"]["sixth"].splits
    assert extended["PAPER_FIVE"] == ("csqa", "copa", "obqa", "piqa", "siqa")
