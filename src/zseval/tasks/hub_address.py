"""A file that a user names on the Hub, as hf://datasets/OWNER/NAME[@REVISION]/FILE."""

import os
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from zseval.errors import DownloadError, InputError, first_line
from zseval.files import unpacked_name
from zseval.tasks.download import is_allowed, not_allowed

PREFIX = "hf://"
_FORM = "hf://datasets/OWNER/NAME/FILE"
_CACHE_FOLDER = "hub"  # within the data folder
_ONLY_SHARD = "-00000-of-00001"  # how the Hub's name for a split's one file ends


class HubAddress(NamedTuple):
    repository: str
    revision: str | None
    file: str

    @property
    def benchmark_name(self) -> str:
        """A name such as "mmlu-anatomy-test", for cais/mmlu/anatomy/test-00000-of-00001.parquet."""
        file = PurePosixPath(self.file)
        _, _, data_set = self.repository.partition("/")
        folders = [folder for folder in file.parent.parts if folder != "data"]
        return "-".join([data_set, *folders, unpacked_name(file).stem.removesuffix(_ONLY_SHARD)])

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"{PREFIX}datasets/{self.repository}{revision}/{self.file}"


class FetchedFile(NamedTuple):
    path: Path
    address: HubAddress  # whose revision is the commit that the file is from


def is_hub_address(given: object) -> bool:
    return isinstance(given, str) and given.startswith(PREFIX)


def parse_address(given: str) -> HubAddress:
    import huggingface_hub as hub  # slow to import, and seldom needed

    try:
        uri = hub.parse_hf_uri(given)
    except ValueError as error:
        raise InputError(f"{given} is not an address of the form {_FORM}.") from error
    if uri.type != "dataset":
        raise InputError(f"{given} is not in a data set. Write it as {_FORM}.")
    if not uri.path_in_repo or "*" in uri.path_in_repo:
        raise InputError(
            f"{given} does not name one file. Add one from the data set's Files tab, as in {_FORM}."
        )
    return HubAddress(uri.id, uri.revision, uri.path_in_repo)


def fetch_address(given: str, data_folder: Path) -> FetchedFile:
    """Download the file, unless the data folder has it. Without the Hub, the last copy serves."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    address = parse_address(given)
    where: dict[str, Any] = {
        "repo_id": address.repository,
        "filename": address.file,
        "repo_type": "dataset",
        "revision": address.revision,
        "endpoint": os.environ.get("HF_ENDPOINT"),
    }
    url = hub.hf_hub_url(**where)
    may_download = is_allowed(url)
    try:
        download = hub.hf_hub_download(
            **where, cache_dir=data_folder / _CACHE_FOLDER, local_files_only=not may_download
        )
    except errors.GatedRepoError as error:
        raise InputError(
            f"{address.repository} is gated. Accept its terms on the Hub, and run `hf auth login`."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            f"The Hub has no data set {address.repository}. Check its name, or if it is private, "
            "run `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(
            f"{address.repository} has no revision {address.revision}. Check it, or leave it out."
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        raise InputError(
            f"{address.repository} has no file {address.file}. Take a path from its Files tab."
        ) from error
    except Exception as error:  # those of whichever HTTP library it uses, among others
        reason = first_line(error)[:100] if may_download else not_allowed(url)
        raise DownloadError(
            f"Could not download {given} ({reason}).\nSave {url}, and give its path to -b."
        ) from error

    # huggingface_hub keeps a file as snapshots/COMMIT/FILE.
    path = Path(download)
    snapshot = path.parents[address.file.count("/")]
    return FetchedFile(path, address._replace(revision=snapshot.name))
