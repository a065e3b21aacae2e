"""One inference: from its body to a Shape and options, and from the prediction to its reply."""

import zlib
from collections.abc import Mapping
from typing import Any

import orjson
from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.responses import Response

from ...geometry import InputError, Limits, Shape, read
from ...geometry.formats.unpack import unpack
from ...models.manifest import Manifest
from ...models.options import Options
from ...models.outputs import check_output
from ...models.prediction import Classification, Segmentation
from ...models.validation import one_line
from ..openapi import FILE_TYPE
from . import outputs, tensors
from .inputs import shape_of
from .json_data import JsonData, outline
from .schemas import InferenceRequest, OutputParameters, RequestInput, RequestOutput
from .tensors import HEADER_LENGTH, Input

VERSION = "1"  # A model that is replaced keeps it.

# Hints to Triton's queue and to MLServer's codecs, which change no answer.
_PASSED_OVER = ("priority", "timeout", "content_type")
_STEP = 1 << 20


class Inference:
    """Made from the headers, so that what they show is refused before the body is received."""

    def __init__(
        self, headers: Headers, query: Mapping[str, str], manifest: Manifest, request_id: str
    ) -> None:
        self._query, self._manifest, self._id = query, manifest, request_id
        self._binary: dict[str, bool] = {}  # for each output that is wanted
        self._encoding = headers.get("content-encoding", "").lower()
        if self._encoding not in ("", "identity", "gzip", "x-gzip", "deflate"):
            raise _refusal(f"Content-Encoding is {self._encoding[:80]!r}; expected gzip or deflate")
        length = headers.get(HEADER_LENGTH)
        if length is not None and not (length.isdecimal() and len(length) < 20):
            raise _refusal(f"{HEADER_LENGTH} must be a number of bytes")
        self._json_length = None if length is None else int(length)
        Options.parse(query)

    def read(self, pieces: list[bytes], limits: Limits) -> tuple[Shape, Options]:
        """Empties `pieces`, so that the upload is not in memory twice."""
        body = b"".join(pieces)
        pieces.clear()
        if self._encoding == "deflate":
            body = _inflate(body, limits)
        elif "gzip" in self._encoding:
            body = bytes(unpack(body, limits))
        if self._json_length == 0:  # Triton's "raw binary request"
            options = self._settle({"binary_data_output": True}, [])
            return read(body, options.format, columns=options.columns, limits=limits), options

        end = self._json_length or len(body)
        if end > len(body):
            raise InputError(
                "truncated", f"{HEADER_LENGTH} is {end:,}, but the body has {len(body):,} bytes"
            )
        document, arrays = outline(body, end)
        try:
            request = InferenceRequest.model_validate(document)
        except ValidationError as error:
            raise _refusal(one_line(error)[:1000]) from None
        self._id = self._id if request.id is None else request.id
        options = self._settle(dict(request.parameters or {}), request.outputs or [])
        inputs = _find_inputs(request.inputs, arrays, memoryview(body)[end:])
        return shape_of(inputs, options, limits), options

    def _settle(self, parameters: dict[str, Any], wanted: list[RequestOutput]) -> Options:
        """Check the options, and choose the outputs."""
        all_binary = parameters.pop("binary_data_output", None) or False
        if not isinstance(all_binary, bool):
            raise _refusal("binary_data_output must be true or false")
        if twice := sorted(parameters.keys() & self._query.keys()):
            raise _refusal(f"{twice[0]!r} is both in the URL and among the parameters")
        given = {key: value for key, value in parameters.items() if key not in _PASSED_OVER}
        options = Options.parse({**self._query, **given})
        check_output(self._manifest, options)

        known = list(outputs.described(self._manifest))
        at_hand = [name for name in known if name != "file" or options.output != "json"]
        for output in wanted or [RequestOutput(name=name) for name in at_hand]:
            name, asked = output.name, output.parameters or OutputParameters()
            if name not in known:
                raise _refusal(f"there is no output {name[:80]!r}; there are {', '.join(known)}")
            if name not in at_hand:
                raise _refusal("the output `file` needs the parameter `output`, such as ply")
            if asked.classification or asked.shared_memory_region:
                raise _refusal("the classification and shared memory extensions are not supported")
            self._binary[name] = all_binary if asked.binary_data is None else asked.binary_data
        return options

    def write(self, prediction: Classification | Segmentation) -> Response:
        entries, buffers = [], []
        for name, binary in self._binary.items():
            entry, following = tensors.output(name, outputs.value_of(name, prediction), binary)
            entries.append(entry)
            buffers += following
        reply = {
            "model_name": prediction.model,
            "model_version": VERSION,
            "id": self._id,
            "parameters": {"on": prediction.on} if isinstance(prediction, Segmentation) else {},
            "outputs": entries,
        }
        head = orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)
        if not any(self._binary.values()):
            return Response(head, media_type="application/json")
        length = {HEADER_LENGTH: str(len(head))}
        return Response(b"".join([head, *buffers]), headers=length, media_type=FILE_TYPE)


def _find_inputs(
    described: list[RequestInput], arrays: list[JsonData], binary: memoryview
) -> dict[str, Input]:
    inputs: dict[str, Input] = {}
    place = 0
    for each in described:
        size = each.parameters.binary_data_size if each.parameters else None
        if each.name in inputs:
            raise _refusal(f"the input `{each.name}` is given twice")
        if each.parameters and each.parameters.shared_memory_region:
            raise _refusal("the shared memory extension is not supported")
        match each.data, size:
            case None, int(size):
                inputs[each.name] = Input(each, binary[place : place + size])
                place += size
            case [int(index)], None if 0 <= index < len(arrays):
                inputs[each.name] = Input(each, arrays[index])
            case _:
                raise _refusal(f"the input `{each.name}` needs either `data` or binary_data_size")
    if place != len(binary):
        raise InputError(
            "truncated" if place > len(binary) else "bad_parameter",
            f"the inputs' binary_data_size add up to {place:,}, "
            f"but {len(binary):,} bytes follow the JSON",
        )
    return inputs


def _inflate(body: bytes, limits: Limits) -> bytes:
    """HTTP's "deflate" is zlib's format."""
    stream, pieces, size = zlib.decompressobj(), [], 0
    try:
        for start in range(0, len(body), _STEP):
            rest = body[start : start + _STEP]
            while not stream.eof and (piece := stream.decompress(rest, _STEP)):
                rest, size = stream.unconsumed_tail, size + len(piece)
                limits.check_unpacked(size, start + _STEP)
                pieces.append(piece)
    except zlib.error as error:
        raise InputError("not_this_format", f"the body is not zlib data: {error}") from None
    if not stream.eof:
        raise InputError("truncated", f"the zlib data is cut short at byte {len(body):,}")
    return b"".join(pieces)


def _refusal(detail: str) -> InputError:
    return InputError("bad_parameter", detail)
