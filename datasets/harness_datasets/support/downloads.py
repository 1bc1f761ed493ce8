"""Downloads public files on first use and verifies their checksums."""

import json
import os
import sys
import time
from pathlib import Path

from harness_datasets.support.cache import get_cache_root
from harness_datasets.support.errors import UnavailableError
from harness_datasets.support.hashes import compute_file_digest

CHECKSUMS_FILE = Path(__file__).with_name("downloads.json")
GITHUB_URL = "https://raw.githubusercontent.com"
GLOVE_URL = (
    "https://github.com/RaRe-Technologies/gensim-data/releases/download/"
    "glove-wiki-gigaword-50/glove-wiki-gigaword-50.gz"
)
GLOVE_HASH = "md5:c289bc5d7f2f02c6dc9f2f9b67641813"
TIMEOUT_SECONDS = (2, 10)
"""The connect timeout, per address, and the read timeout."""
TRANSIENT_STATUSES = (429, 500, 502, 503, 504)
RETRY_DELAY_SECONDS = (1, 4, 15, 45)
"""The delays before each retry after a transient status. Together they outlast a rate limit of one minute."""


def fetch_dataset(name: str) -> list[Path]:
    """Returns the files of dataset `name`, from the directory or URL in HARNESS_MIRROR, or else from GitHub."""
    source = json.loads(CHECKSUMS_FILE.read_bytes())[name]
    mirror = os.environ.get("HARNESS_MIRROR", "")
    files = []
    for path, sha256 in source["sha256"].items():
        relative = f"{source['repository']}/{path}"
        origin = f"{GITHUB_URL}/{source['repository']}/{source['commit']}/{path}"
        if mirror and not mirror.startswith(("http://", "https://")):
            files.append(_verify_mirrored_file(Path(mirror).expanduser() / relative, sha256, origin))
        else:
            url = f"{mirror.rstrip('/')}/{relative}" if mirror else origin
            hint = f"Offline, set HARNESS_MIRROR to a directory that holds {relative}, or use -d wordnet."
            files.append(download_file(url, f"sha256:{sha256}", get_cache_root() / "downloads" / relative, hint))
    return files


def fetch_glove() -> Path:
    if named := os.environ.get("HARNESS_GLOVE"):
        path = Path(named).expanduser()
        if not path.is_file():
            raise UnavailableError(f"HARNESS_GLOVE names {path}, which is not a file.")
        return path
    hint = "Offline, set HARNESS_GLOVE to a copy of the GloVe 6B 50-d vectors, or use --features corpus."
    return download_file(GLOVE_URL, GLOVE_HASH, get_cache_root() / "downloads" / Path(GLOVE_URL).name, hint)


def download_file(url: str, known_hash: str, target: Path, hint: str) -> Path:
    """Returns `target`. If it is missing or differs from `known_hash`, downloads it atomically from `url`."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=TIMEOUT_SECONDS)
    delays = list(RETRY_DELAY_SECONDS)
    while True:
        try:
            pooch.retrieve(url, known_hash, fname=target.name, path=target.parent, downloader=downloader)
            return target
        except OSError as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status in TRANSIENT_STATUSES:
                if delays:
                    time.sleep(delays.pop(0))
                    continue
                hint = "The server is busy or limits requests. Try again later; finished downloads are kept."
            cause = f"HTTP {status}" if status else error.strerror or type(error).__name__
            raise UnavailableError(f"Cannot download {url} ({cause}). {hint}") from None
        except ValueError:
            raise UnavailableError(f"The checksum of {url} is wrong, so the download was discarded. {hint}") from None


def _verify_mirrored_file(path: Path, sha256: str, origin: str) -> Path:
    if not path.is_file():
        raise UnavailableError(f"HARNESS_MIRROR has no {path}. Copy it there from {origin}, or unset the variable.")
    if compute_file_digest(path) != sha256:
        raise UnavailableError(f"The checksum of {path} is wrong. Copy it again from {origin}.")
    return path
