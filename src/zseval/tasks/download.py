"""Fetch the benchmarks' files, and never hand out one that is cut or altered."""

import logging
import os
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from zseval.errors import DownloadError, InputError
from zseval.files import home, sha256
from zseval.tasks.catalog import DataFile

log = logging.getLogger(__name__)

ALLOWED_HOSTS = "ZSEVAL_DATA_HOSTS"  # if it is set, data comes from these hosts alone
TIMEOUT_SECONDS = (20, 120)  # to connect, and between two reads
ATTEMPTS = 3
FIRST_PAUSE_SECONDS = 1.0
_DOWNLOAD_ERRORS = (OSError, EOFError, KeyError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


def data_folder(given: str | os.PathLike[str] | None) -> Path:
    return Path(given or os.environ.get("ZSEVAL_DATA_DIR") or home() / "data").expanduser()


def is_allowed(url: str) -> bool:
    hosts = os.environ.get(ALLOWED_HOSTS)
    return hosts is None or urlsplit(url).hostname in hosts.replace(",", " ").split()


def not_allowed(url: str) -> str:
    """Return the reason to give for a source that is not allowed."""
    return f"{urlsplit(url).netloc}: not in {ALLOWED_HOSTS}"


def verified_paths(files: Sequence[DataFile], folder: Path) -> list[Path]:
    """Return the files' paths, after fetching those that are absent and checking them all."""
    for file in files:
        path = folder / file.path
        if not path.exists():
            _fetch(file, [other for other in files if other.urls == file.urls], folder)
        elif sha256(path.read_bytes()) != file.sha256:
            raise InputError(
                f"{path} is cut or altered: its SHA-256 is not {file.sha256[:12]}... Delete it and "
                "zseval fetches it again. To score a changed file, pass it with -b."
            )
    return [folder / file.path for file in files]


def _fetch(file: DataFile, from_same_source: list[DataFile], folder: Path) -> None:
    """Download from the first source that works, and keep all the files that it holds."""
    target = folder / file.path
    target.parent.mkdir(parents=True, exist_ok=True)
    failures = []
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".download-") as scratch:
        for url in file.urls:
            if not is_allowed(url):
                failures.append(not_allowed(url))
                continue
            try:
                download = _download(url, Path(scratch))
                contents = {wanted: _extract(download, wanted) for wanted in from_same_source}
            except _DOWNLOAD_ERRORS as error:
                failures.append(f"{urlsplit(url).netloc}: {type(error).__name__}")
                continue
            if any(sha256(content) != wanted.sha256 for wanted, content in contents.items()):
                failures.append(f"{urlsplit(url).netloc}: wrong SHA-256")
                continue
            for wanted, content in contents.items():
                # Moving a whole file into place leaves no cut one behind after an interruption.
                download.write_bytes(content)
                download.replace(folder / wanted.path)
            return
    what = f"{file.member} from {file.urls[0]}" if file.member else file.urls[0]
    raise DownloadError(
        f"Could not download {file.path} ({'; '.join(failures)}).\n"
        f"Save {what} as {target}, or name a folder that has it with --data-dir."
    )


def _is_worth_retrying(error: BaseException) -> bool:
    """Whether it is a dropped connection or a busy server, and not an absent or forbidden file."""
    status = getattr(getattr(error, "response", None), "status_code", 500)
    return isinstance(error, OSError) and (status >= 500 or status == 429)


def _download(url: str, folder: Path) -> Path:
    import pooch  # slow to import, and seldom needed
    import tenacity

    log.info("Downloading %s", url)
    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=TIMEOUT_SECONDS)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_worth_retrying),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(FIRST_PAUSE_SECONDS),
        reraise=True,
    )
    return Path(retrying(pooch.retrieve, url, known_hash=None, path=folder, downloader=downloader))


def _extract(download: Path, file: DataFile) -> bytes:
    """Return the file's content, from the archive if the download is one."""
    if file.member is None:
        return download.read_bytes()
    if download.suffix == ".zip":
        with zipfile.ZipFile(download) as archive:
            return archive.read(file.member)
    with tarfile.open(download) as tar:
        member = tar.extractfile(file.member)
        return member.read() if member else b""
