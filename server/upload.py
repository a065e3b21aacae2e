"""Finds the file in a request's body, which is a form's `file` or else the file itself."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.datastructures import Headers

from ..geometry import InputError, Limits, ReadError, Shape, read
from ..models.options import Options

_HOW_TO_SEND = "send one file, as the form field `file` or as the whole body"
_MAGIC = b"\x1f\x8b\x08"
_GZIP = 16 + zlib.MAX_WBITS
_UNPACKED_AT_ONCE = 1 << 20

Sink = Callable[[bytes | memoryview], object]


@dataclass(frozen=True)
class Envelope:
    """How a body wraps its file, as the request's headers say."""

    media_type: bytes
    boundary: bytes | None
    gzipped: bool

    @classmethod
    def of(cls, headers: Headers) -> "Envelope":
        encoding = headers.get("content-encoding", "").lower()
        if encoding not in ("", "identity", "gzip", "x-gzip"):
            raise InputError("bad_parameter", f"Content-Encoding is {encoding!r}; expected gzip")
        media_type, parameters = parse_options_header(headers.get("content-type"))
        media_type, boundary = media_type.lower(), None
        if media_type == b"multipart/form-data" and not (boundary := parameters.get(b"boundary")):
            raise InputError(
                "bad_parameter",
                "the form's Content-Type has no boundary; let the HTTP client set that header",
            )
        return cls(media_type, boundary, "gzip" in encoding)

    def read(self, pieces: list[bytes], options: Options, limits: Limits) -> Shape:
        """The shape in a body. Empties `pieces`, so that the upload is not in memory twice."""
        content: list[bytes | memoryview] = []
        unwrapper = Unwrapper(self, limits, content.append)
        unwrapper.write(pieces)
        name, data = unwrapper.finish(), b"".join(content)
        pieces.clear()
        content.clear()
        try:
            return read(data, options.format, columns=options.columns, name=name, limits=limits)
        except ReadError as error:
            if self.media_type == b"application/x-www-form-urlencoded" and _one_line(data):
                hint = "the body has no line ends; with curl, use --data-binary @FILE, not -d"
                raise ReadError(error.cause, f"{error} ({hint})") from None
            raise


class Unwrapper:
    """Takes a body piece by piece, and hands the file that is in it to `sink`."""

    def __init__(self, envelope: Envelope, limits: Limits, sink: Sink) -> None:
        self._form = _Form(envelope.boundary, sink) if envelope.boundary else None
        inner = self._form.write if self._form else sink
        self._gzip = _Gunzip(limits, inner) if envelope.gzipped else None
        self._write = self._gzip.write if self._gzip else inner

    def write(self, pieces: list[bytes]) -> None:
        for piece in pieces:
            self._write(piece)

    def finish(self) -> str | None:
        """Check that the body was whole. Gives the name that the sender gave the file."""
        if self._gzip:
            self._gzip.finish()
        return self._form.finish() if self._form else None


def _one_line(data: bytes) -> bool:
    return bool(data) and b"\n" not in data


class _Gunzip:
    """A body that only says it is gzipped passes as it is."""

    def __init__(self, limits: Limits, sink: Callable[[bytes], object]) -> None:
        self._limits, self._sink = limits, sink
        self._stream = zlib.decompressobj(_GZIP)
        self._head: bytes | None = b""  # until it shows whether this is gzip
        self._plain = False
        self._packed = self._size = 0

    def write(self, data: bytes) -> None:
        if self._head is not None:
            data = self._head = self._head + data
            if len(data) < len(_MAGIC):
                return
            self._head, self._plain = None, not data.startswith(_MAGIC)
        if self._plain:
            self._sink(data)
            return
        self._packed += len(data)
        while True:
            if self._stream.eof:  # Another member may follow, or padding.
                if not (data := data.lstrip(b"\0")):
                    return
                self._stream = zlib.decompressobj(_GZIP)
            try:
                content = self._stream.decompress(data, _UNPACKED_AT_ONCE)
            except zlib.error as error:
                raise ReadError("not_this_format", f"the gzip data is damaged: {error}") from None
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if not (content or data):
                return
            self._size += len(content)
            self._limits.check_unpacked(self._size, self._packed - len(data))
            self._sink(content)

    def finish(self) -> None:
        if self._head is not None:
            self._sink(self._head)
        elif not (self._plain or self._stream.eof):
            raise ReadError("truncated", f"the gzip data is cut short at byte {self._packed:,}")


class _Form:
    """Hands on the content of a form's only part."""

    def __init__(self, boundary: bytes, sink: Sink) -> None:
        # The events are an object of their own: a cycle would hold on to the upload.
        self._part = part = _Part(sink)
        with _as_form():
            self._parser = MultipartParser(
                boundary,
                {
                    "on_header_field": part.on_header_field,
                    "on_header_value": part.on_header_value,
                    "on_header_end": part.on_header_end,
                    "on_headers_finished": part.on_headers_finished,
                    "on_part_data": part.on_part_data,
                    "on_end": part.on_end,
                },
            )

    def write(self, data: bytes) -> None:
        with _as_form():
            self._parser.write(data)

    def finish(self) -> str:
        if not self._part.has_file:
            raise InputError("bad_parameter", f"the form has no file; {_HOW_TO_SEND}")
        if not self._part.whole:
            raise InputError("truncated", "the form ends before its closing boundary")
        return self._part.disposition.get(b"filename", b"").decode(errors="replace")


@contextmanager
def _as_form() -> Iterator[None]:
    try:
        yield
    except FormParserError as error:
        raise InputError("bad_parameter", f"the body is not a valid form: {error}") from None


@dataclass
class _Part:
    """Follows the parser's events."""

    sink: Sink
    header: bytes = b""
    value: bytes = b""
    disposition: dict[bytes, bytes] = field(default_factory=dict)
    has_file: bool = False
    whole: bool = False

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self.header += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self.value += data[start:end]

    def on_header_end(self) -> None:
        if self.header.lower() == b"content-disposition":
            self.disposition = parse_options_header(self.value)[1]
        self.header = self.value = b""

    def on_headers_finished(self) -> None:
        name = self.disposition.get(b"name", b"").decode(errors="replace")
        if name != "file":
            # To pass over it would be to ignore an option that the sender believes is in force.
            raise InputError(
                "bad_parameter",
                f"the form has a field {name[:80]!r}; {_HOW_TO_SEND}, and put options in the URL",
            )
        if self.has_file:
            raise InputError("bad_parameter", f"the form has several files; {_HOW_TO_SEND}")
        self.has_file = True

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self.sink(memoryview(data)[start:end])

    def on_end(self) -> None:
        self.whole = True
