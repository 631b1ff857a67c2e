"""Open a path or URL as a binary stream, which is decompressed and checked against a size limit as it is read."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit
from urllib.request import urlopen

import fsspec

from bnf.errors import InputError, describe_error
from bnf.files.rows import SizeLimit

SOCKET_TIMEOUT_SECONDS = 60
BUFFER_BYTES = 2**16
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def get_file_name(source: str | Path) -> str:
    """Return the last component of a path, or of a URL's path."""
    return Path(urlsplit(str(source)).path if "://" in str(source) else source).name


@contextmanager
def convert_read_errors(name: str) -> Iterator[None]:
    """Raise any exception as an `InputError`. Each protocol, compression and format has exception types of its own."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot read {name}: {describe_error(error)}.") from error


class _CheckedReader(io.RawIOBase):
    """Reads `stream`, and raises an `InputError` if that fails, ends prematurely or exceeds `limit`."""

    def __init__(self, stream: Any, limit: SizeLimit) -> None:
        self.stream = stream
        self.limit = limit
        self.byte_count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with convert_read_errors(self.limit.name):
            chunk = self.stream.read(len(buffer))
            # A read with a size does not compare the body with its Content-Length.
            if not chunk and isinstance(self.stream, HTTPResponse) and self.stream.length:
                raise OSError("the download was cut short")
        self.byte_count += len(chunk)
        self.limit.check_bytes(self.byte_count)
        buffer[: len(chunk)] = chunk
        return len(chunk)


def _open_source(source: str) -> Any:
    if source.startswith(("http://", "https://")):
        return urlopen(source, timeout=SOCKET_TIMEOUT_SECONDS)
    return fsspec.open(source) if "://" in source else Path(source).expanduser().open("rb")


def _get_only_member(archive: zipfile.ZipFile) -> str:
    """Return the name of the archive's only file, ignoring the hidden files that macOS adds."""
    names = [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]
    if len(names) != 1:
        raise ValueError(f"it holds {len(names)} files, and should hold one")
    return names[0]


@contextmanager
def open_stream(source: str | Path, limit: SizeLimit) -> Iterator[tuple[str, BinaryIO]]:
    """Yield the file's suffix and its content, both after decompression. The stream is not seekable."""
    with ExitStack() as stack:

        def enter_checked(opened: Any) -> BinaryIO:
            return io.BufferedReader(_CheckedReader(stack.enter_context(opened), limit), BUFFER_BYTES)

        name = Path(get_file_name(source))
        suffix = name.suffix.lower()
        with convert_read_errors(limit.name):
            stream = enter_checked(_open_source(str(source)))
            if suffix == ".zip":
                archive = zipfile.ZipFile(io.BytesIO(stream.read()))
                member = _get_only_member(archive)
                name, stream = Path(member), enter_checked(archive.open(member))
            elif suffix in _DECOMPRESSORS:
                name, stream = Path(name.stem), enter_checked(_DECOMPRESSORS[suffix](stream))
        yield name.suffix.lower(), stream
