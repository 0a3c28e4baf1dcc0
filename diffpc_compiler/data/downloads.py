"""Well-known data sets, fetched once into the user's cache."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from diffpc_compiler.errors import DataError

_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 16


@dataclass(frozen=True)
class Download:
    url: str
    checksums: Mapping[str, str]
    """By file name, in pooch's form `algorithm:digest`."""


DOWNLOADS = {
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": Download(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        {
            "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "cifar-10": Download(
        "https://www.cs.toronto.edu/~kriz/",
        {
            "cifar-10-binary.tar.gz": (
                "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
            )
        },
    ),
}


def fetch(name: str) -> Path:
    """The data set's one file or its folder, after downloading what is missing or damaged."""
    import platformdirs
    import pooch

    download = DOWNLOADS[name]
    cache = os.environ.get("DIFFPC_DATA_CACHE") or platformdirs.user_cache_path("diffpc") / "data"
    folder = Path(cache) / name
    for file, checksum in download.checksums.items():
        try:
            pooch.retrieve(download.url + file, checksum, file, folder, downloader=_download)
        except (OSError, ValueError) as error:
            raise DataError(
                f"cannot download {download.url}{file} to {folder}: {error}\n"
                "Try again, or get the files another way and give their path."
            ) from error
    return folder / file if len(download.checksums) == 1 else folder


@dataclass
class _ProgressBar:
    """The part of tqdm's interface that pooch calls."""

    show: Callable[..., None]
    total: int = 0
    done: int = 0

    def update(self, count: int) -> None:
        self.done += count
        self.show(completed=self.done, total=self.total or None)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        """`_download` closes the display, as pooch does not after a failure."""


def _download(url: str, file: str, owner: object) -> None:
    """A downloader for pooch that shows its progress on stderr."""
    import pooch
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    columns = *Progress.get_default_columns(), DownloadColumn()
    with Progress(*columns, console=Console(stderr=True)) as progress:
        task = progress.add_task(url.rpartition("/")[2], total=None)
        bar = _ProgressBar(partial(progress.update, task))
        pooch.HTTPDownloader(bar, _CHUNK_BYTES, timeout=_TIMEOUT_SECONDS)(url, file, owner)
