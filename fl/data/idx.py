"""The IDX format of MNIST: two zero bytes, a type, a count of axes, their sizes, and then the values."""

import contextlib
import gzip
import hashlib
import math
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from fl.errors import InputError
from fl.memory import require_memory

TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
GZIP = b"\x1f\x8b"
MOST_COMPRESSION = 1032
"""No gzipped file unpacks to more than this many times its size."""
NAME = re.compile(r"(idx\d-[a-z]*|\.idx\d?)(\.gz)?$")


def located(path: str) -> Path:
    """The file itself, or the training images in a folder."""
    file = Path(path).expanduser()
    return next(iter(sorted(file.glob("*train-images*idx*"))), file) if file.is_dir() else file


def is_idx(path: str) -> bool:
    """By its name or its first bytes. A pipe is not read, since it could not be read again."""
    with contextlib.suppress(OSError, InputError):
        return bool(NAME.search((file := located(path)).name) or (file.is_file() and _shape(file)))
    return False


def image_shape(path: str | None) -> tuple[int, ...]:
    """The height, the width and any channels of the images in this file; empty if it is not such a file."""
    with contextlib.suppress(OSError, InputError):
        if path is not None and (file := located(path)).is_file() and len(shape := _shape(file)) in (3, 4):
            return shape[1:] if all(shape) else ()
    return ()


def read_idx(file: Path) -> tuple[np.ndarray, str]:
    """The array, and the file's SHA-256. Nothing is unpacked beyond the size that the header gives."""
    with _opened(file) as stream:
        dtype, shape = _header(stream, file)
        size, sizes = math.prod(shape) * dtype.itemsize, "×".join(map(str, shape))
        short = InputError(f"{file} is cut short: its header promises {sizes} values; get the file again")
        if size > file.stat().st_size * (MOST_COMPRESSION if isinstance(stream, gzip.GzipFile) else 1):
            raise short
        require_memory(size / 4, f"the {sizes} values of {file}", "use a smaller file")
        if len(content := stream.read(size + 1)) < size:
            raise short
        if len(content) > size:
            raise InputError(f"{file} has more than the {sizes} values of its header; get the file again")
    with file.open("rb") as packed:
        return np.frombuffer(content, dtype).reshape(shape), hashlib.file_digest(packed, "sha256").hexdigest()


def _shape(file: Path) -> tuple[int, ...]:
    with _opened(file) as stream:
        return _header(stream, file)[1]


def _header(stream: IO[bytes] | gzip.GzipFile, file: Path) -> tuple[np.dtype, tuple[int, ...]]:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in TYPES or not 1 <= magic[3] <= 4:
        raise InputError(f"{file} does not begin as an IDX file does; check the path, or get the file again")
    if len(sizes := stream.read(4 * magic[3])) < 4 * magic[3]:
        raise EOFError
    return np.dtype(TYPES[magic[2]]), struct.unpack(f">{magic[3]}I", sizes)


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    try:
        with file.open("rb") as stream:
            yield gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == GZIP else stream
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{file} is damaged or cut short; get the file again") from None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}; check the path") from None
