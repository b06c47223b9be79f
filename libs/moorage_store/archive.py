"""An exported ledger: JSON lines in one Zstandard stream.

Each line is `{"sum":"XXXXXXXX","KIND":VALUE}`, where the sum is a CRC-32 over all values so far.
So a line that was changed, dropped or moved is found at its place. A header comes first and an end
last. Between them are a snapshot's head and objects, if the file does not start at 1, and records.
"""

import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, Literal, NamedTuple, TypeVar

import msgspec
import zstandard
from msgspec import Struct

from moorage_schemas.events import MAX_RECORD_BYTES
from moorage_store.errors import Unusable

FORMAT = 1
T = TypeVar("T")
Kind = Literal["header", "snapshot", "object", "record", "end"]

_MAX_LINE_BYTES = 4 * MAX_RECORD_BYTES
_START = re.compile(rb'\{"sum":"([0-9a-f]{8})","([a-z]+)":')


class Header(Struct):
    """The first line of an export: its format, who wrote it, and whether secrets are hashed."""

    format: int
    release: str = ""
    redacted: bool = False


class Line(NamedTuple):
    """One line of an export whose checksum holds. `place` names it in error messages."""

    kind: str
    value: bytes
    place: str

    def decoded(self, decoder: msgspec.json.Decoder[T]) -> T:
        """Decode the line's value. Raises `Unusable` if it does not have the decoder's type."""
        try:
            return decoder.decode(self.value)
        except msgspec.DecodeError as error:
            raise Unusable(f"{self.place}: {error}; was it written by a newer Moorage?") from None


class ArchiveWriter:
    """Writes the lines of an export with their running checksum. Get one from `writing`."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._sum = 0

    def add(self, kind: Kind, value: bytes) -> None:
        """Append one line, whose value is encoded JSON."""
        value = value.replace(b"\n", b" ")  # in JSON a line end can only be white space
        self._sum = zlib.crc32(value, self._sum)
        self._stream.write(b'{"sum":"%08x","%s":%s}\n' % (self._sum, kind.encode(), value))


@contextmanager
def writing(file: BinaryIO, header: Header) -> Iterator[ArchiveWriter]:
    """Write an export to a file. Its end line is written only if the block raises nothing."""
    compressor = zstandard.ZstdCompressor(level=6, write_checksum=True)
    with compressor.stream_writer(file, closefd=False) as stream:
        writer = ArchiveWriter(stream)
        writer.add("header", msgspec.json.encode(header))
        yield writer
        writer.add("end", b"true")


def read(file: io.BufferedReader, name: str) -> Iterator[Line]:
    """Yield an export's lines, from its header to its last record, compressed or not.

    Raises `Unusable` at the line where the file was cut short or edited.
    """
    stream = file
    if file.peek(4).startswith(zstandard.FRAME_HEADER):
        unpacked = zstandard.ZstdDecompressor().stream_reader(
            file, read_across_frames=True, closefd=False
        )
        stream = io.BufferedReader(unpacked, 2**16)
    total, number = 0, 0
    while True:
        number += 1
        place = f"{name}, line {number}"
        try:
            text = stream.readline(_MAX_LINE_BYTES)
        except zstandard.ZstdError as error:
            raise Unusable(f"{place}: the compressed data is damaged ({error})") from None
        text = text.removeprefix(b"\xef\xbb\xbf")
        start = _START.match(text)
        if number == 1 and not (start and start[2] == b"header"):
            raise Unusable(f"{name} is not a ledger that `moorage export` wrote, or is cut short")
        if not text.endswith(b"\n") and not (start and start[2] == b"end"):
            raise Unusable(f"{place}: the file is cut short here")
        line = Line(start[2].decode(), text[start.end() :].rstrip()[:-1], place) if start else None
        if line and number == 1 and (found := line.decoded(_HEADERS).format) != FORMAT:
            raise Unusable(
                f"{place}: the file is of format {found}, and this Moorage reads {FORMAT}"
            )
        if not (start and line and (total := zlib.crc32(line.value, total)) == int(start[1], 16)):
            raise Unusable(f"{place}: the checksum does not match, so the file was edited here")
        if line.kind == "end":
            _expect_nothing(stream, place)
            return
        yield line


def header(line: Line) -> Header:
    """Decode the first line that `read` gave."""
    return line.decoded(_HEADERS)


def _expect_nothing(stream: BinaryIO, place: str) -> None:
    try:
        rest = stream.read(2**16)
    except zstandard.ZstdError as error:
        raise Unusable(f"{place}: the compressed data is damaged ({error})") from None
    if rest.strip():
        raise Unusable(f"{place}: there is more after the end")


_HEADERS = msgspec.json.Decoder(Header)
