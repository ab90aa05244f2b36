"""Fetching published files, and checking that they are the expected ones."""

import hashlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from demitasse.apps.streams import Progress
from demitasse.support.errors import Error
from demitasse.support.files import read_bytes, replacing


def download(url: str, sha1: str, path: Path, progress: Progress | None) -> None:
    digest = hashlib.sha1()
    with replacing(path) as file:
        try:
            with urlopen(url, timeout=60) as response:
                total = int(response.headers.get("Content-Length", 0))
                while piece := response.read(1 << 20):
                    file.write(piece)
                    digest.update(piece)
                    if progress and total:
                        progress(file.tell(), total)
        except (OSError, HTTPException, ValueError) as error:
            raise Error(f"cannot download {url}: {error}; `demitasse models get` takes a --mirror") from None
        if digest.hexdigest() != sha1:
            raise Error(f"{url}: the {file.tell():,} bytes that came have SHA-1 {digest.hexdigest()}, not {sha1}")


def from_hub(repository: str, revision: str, name: str, sha256: str | None = None) -> Path:
    """A file in Hugging Face's own cache. Its client shows the progress."""
    from huggingface_hub import hf_hub_download

    try:
        path = Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # of the client, and of whichever HTTP library it is built on
        raise Error(f"cannot download {name} of {repository} from Hugging Face: {error}") from None
    if sha256 and (found := hashlib.sha256(read_bytes(path)).hexdigest()) != sha256:
        raise Error(f"{path.resolve()}: its SHA-256 is {found}, not {sha256}; delete it and try again")
    return path
