"""The five benchmarks: their files, hashes, sources, splits and credit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from zseval.tasks import readers
from zseval.types import Item


class DataFile(NamedTuple):
    path: str  # inside the data folder
    sha256: str  # of the extracted file, so that a repacked archive still works
    urls: tuple[str, ...]
    member: str | None = None  # its exact path in the archive, if the sources are archives


class Split(NamedTuple):
    files: tuple[DataFile, ...]
    skip: int = 0


@dataclass(frozen=True)
class Entry:
    title: str
    credit: str
    licence: str
    read: Callable[..., list[Item]]
    splits: dict[str, Split]


_GITHUB = "https://raw.githubusercontent.com"
_CSQA = DataFile(
    "csqa/dev_rand_split.jsonl",
    "3210497fdaae614ac085d9eb873dd7f4d49b6f965a93adadc803e1229fd8a02a",
    (
        "https://s3.amazonaws.com/commensenseqa/dev_rand_split.jsonl",  # misspelt at the source
        f"{_GITHUB}/kojima-takeshi188/zero_shot_cot/5ef330fcdeec0cd26aee27943504f91f8ec1c33c"
        "/dataset/CommonsenseQA/dev_rand_split.jsonl",
    ),
)


def _copa(name: str, sha256: str) -> DataFile:
    urls = (
        "https://asgordon.github.io/downloads/COPA-resources.tgz",
        f"{_GITHUB}/asgordon/asgordon.github.io/14496936a3bed7b386aa8f517656d6f91e3fa77a"
        "/downloads/COPA-resources.tgz",
    )
    return DataFile(f"copa/{name}", sha256, urls, f"COPA-resources/datasets/{name}")


def _obqa(name: str, sha256: str) -> DataFile:
    urls = (
        "https://ai2-public-datasets.s3.amazonaws.com/open-book-qa/OpenBookQA-V1-Sep2018.zip",
        "https://s3-us-west-2.amazonaws.com/ai2-website/data/OpenBookQA-V1-Sep2018.zip",
    )
    return DataFile(f"obqa/{name}", sha256, urls, f"OpenBookQA-V1-Sep2018/Data/Main/{name}")


def _piqa(name: str, sha256: str) -> DataFile:
    urls = (
        f"https://yonatanbisk.com/piqa/data/{name}",
        f"{_GITHUB}/ybisk/ybisk.github.io/21edab439af693b961be2f069e8690a88d3b4e37/piqa/data/{name}",
    )
    return DataFile(f"piqa/{name}", sha256, urls)


def _siqa(name: str, sha256: str) -> DataFile:
    urls = (
        "https://storage.googleapis.com/ai2-mosaic/public/socialiqa/socialiqa-train-dev.zip",
        f"{_GITHUB}/kashrest/socialiqa-nlp244/3d4a82ed0b3df82e14769d94c2e9d5dca291bd33"
        "/socialiqa-train-dev.zip",
    )
    return DataFile(f"siqa/{name}", sha256, urls, f"socialiqa-train-dev/{name}")


_COPA_DEV = _copa(
    "copa-dev.xml", "6251d7d99de4cbc6a2c3323923213e5e73071d286039b97a0908736e2be093bc"
)
_COPA_TEST = _copa(
    "copa-test.xml", "640824681bde78a7592726504d7d9bab294e5de26072d973307fa80d34919d92"
)
_OBQA_DEV = _obqa("dev.jsonl", "a08f720be757a0f0b6aaf8e1e1162c2b05a882c9c031d2559ba3d5467d023466")
_OBQA_TEST = _obqa("test.jsonl", "feb2bd9bfa6161dca4c44ce90e51e8cdada83eb5061407fcdc5005e44aaf2313")
_PIQA = (
    _piqa("valid.jsonl", "93503cc97c679e459b065c3d13e848282e44b2a25213985bed3e5d458abef72d"),
    _piqa("valid-labels.lst", "b4192dc3a2a0363d9d60ccf79800cbbe2f32ebb17726efdde6970e0b8131bceb"),
)
_SIQA = (
    _siqa("dev.jsonl", "d8128dfe60783a9971b954ca82dd57b87b05d5d40468876d51a8e1ad2c557465"),
    _siqa("dev-labels.lst", "2d882ff71969d3980d37dd07aecdf9093c6e63e27c670f3a203bcf3b9b74bc05"),
)

CATALOG = {
    "csqa": Entry(
        "CommonsenseQA",
        "Talmor, Herzig, Lourie and Berant, NAACL 2019",
        "MIT",
        readers.read_stems,
        {"dev": Split((_CSQA,)), "harness": Split((_CSQA,))},
    ),
    "copa": Entry(
        "COPA",
        "Roemmele, Bejan and Gordon, AAAI Spring Symposium 2011",
        "BSD-2-Clause",
        readers.read_copa,
        {
            "dev": Split((_COPA_DEV,)),
            "test": Split((_COPA_TEST,)),
            "harness": Split((_COPA_DEV,), skip=400),
        },
    ),
    "obqa": Entry(
        "OpenBookQA",
        "Mihaylov, Clark, Khot and Sabharwal, EMNLP 2018",
        "no licence stated",
        readers.read_stems,
        {"dev": Split((_OBQA_DEV,)), "test": Split((_OBQA_TEST,)), "harness": Split((_OBQA_TEST,))},
    ),
    "piqa": Entry(
        "PIQA",
        "Bisk, Zellers, Le Bras, Gao and Choi, AAAI 2020",
        "AFL-3.0",
        readers.read_piqa,
        {"dev": Split(_PIQA), "harness": Split(_PIQA)},
    ),
    "siqa": Entry(
        "Social IQa",
        "Sap, Rashkin, Chen, Le Bras and Choi, EMNLP 2019",
        "CC-BY-4.0",
        readers.read_siqa,
        {"dev": Split(_SIQA), "harness": Split(_SIQA)},
    ),
}
