"""Fetch the benchmarks' files, and never hand out one that is cut or altered."""

import hashlib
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
from zseval.files import home, sha256, write_whole
from zseval.tasks.catalog import DataFile

log = logging.getLogger(__name__)

ALLOWED_HOSTS = "ZSEVAL_DATA_HOSTS"  # if it is set, data comes from these hosts alone
TIMEOUT_SECONDS = (20, 120)  # to connect, and between two reads
ATTEMPTS = 3
FIRST_PAUSE_SECONDS = 1.0
_GIT = "git:"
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
    return [verified_path(file, folder, files) for file in files]


def verified_path(file: DataFile, folder: Path, related: Sequence[DataFile]) -> Path:
    """Return one file's path. If it is fetched, the `related` files that come with it are kept."""
    path = folder / file.path
    if not path.exists():
        _fetch(file, related, folder)
    elif not _is_intact(path.read_bytes(), file):
        checksum = "git blob id" if file.sha256.startswith(_GIT) else "SHA-256"
        raise InputError(
            f"{path} is cut or altered: its {checksum} is not "
            f"{file.sha256.removeprefix(_GIT)[:12]}... Delete it and zseval fetches it again. To "
            "score a changed file, pass it with -b."
        )
    return path


def _is_intact(content: bytes, file: DataFile) -> bool:
    if file.sha256.startswith(_GIT):
        blob_id = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
        return _GIT + blob_id == file.sha256
    return sha256(content) == file.sha256


def _fetch(file: DataFile, related: Sequence[DataFile], folder: Path) -> None:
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
                from_this_source = [other for other in related if url in other.urls]
                contents = {wanted: _extract(download, wanted) for wanted in from_this_source}
            except _DOWNLOAD_ERRORS as error:
                failures.append(f"{urlsplit(url).netloc}: {type(error).__name__}")
                continue
            if not _is_intact(contents[file], file):
                failures.append(f"{urlsplit(url).netloc}: wrong SHA-256")
                continue
            for wanted, content in contents.items():
                if _is_intact(content, wanted):
                    write_whole(folder / wanted.path, content)
            return
    url = file.urls[0]
    what = f"{file.member} from {url}" if _is_in_archive(file, url) else url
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


def _is_in_archive(file: DataFile, source: str) -> bool:
    return file.member is not None and not source.endswith(Path(file.member).name)


def _extract(download: Path, file: DataFile) -> bytes:
    """Return the file's content, from the archive if the download is one."""
    if file.member is None or not _is_in_archive(file, download.name):
        return download.read_bytes()
    if download.suffix == ".zip":
        with zipfile.ZipFile(download) as archive:
            return archive.read(file.member)
    with tarfile.open(download) as tar:
        member = tar.extractfile(file.member)
        return member.read() if member else b""
