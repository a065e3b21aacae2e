"""The protocol's JSON. Requests are checked against these; replies are only described by them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Datatype = Literal[
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "FP16",
    "FP32",
    "FP64",
    "BYTES",
]
Parameters = dict[str, str | bool | int | float | None]


class _Strict(BaseModel):
    """Unknown keys pass: the specification's own examples have some."""

    model_config = ConfigDict(strict=True)


class InputParameters(_Strict):
    binary_data_size: int | None = Field(
        default=None, ge=0, description="Its bytes after the JSON."
    )
    content_type: str | None = Field(
        default=None, description="`base64`, for a file that is so encoded."
    )
    shared_memory_region: Any = Field(default=None, description="Not supported.")


class RequestInput(_Strict):
    name: Literal["file", "points", "colors", "normals", "intensity", "faces"]
    shape: list[Annotated[int, Field(ge=0, lt=1 << 40)]] = Field(max_length=4)
    datatype: Datatype
    parameters: InputParameters | None = None
    data: list[Any] | None = Field(default=None, description="Row by row, flat or nested.")


class OutputParameters(_Strict):
    binary_data: bool | None = None
    classification: Any = Field(default=None, description="Not supported.")
    shared_memory_region: Any = Field(default=None, description="Not supported.")


class RequestOutput(_Strict):
    name: str
    parameters: OutputParameters | None = None


class InferenceRequest(_Strict):
    id: str | None = None
    parameters: Parameters | None = Field(
        None, description="The options of `/v1/segment`, and `binary_data_output`."
    )
    inputs: list[RequestInput] = Field(min_length=1, max_length=6)
    outputs: list[RequestOutput] | None = Field(default=None, max_length=16)


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int]


class ResponseOutput(TensorMetadata):
    parameters: Parameters = {}
    data: list[int | float | str] = []


class InferenceResponse(BaseModel):
    model_name: str
    model_version: str
    id: str
    parameters: Parameters
    outputs: list[ResponseOutput]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class Live(BaseModel):
    live: bool


class Ready(BaseModel):
    ready: bool


class ModelReady(Ready):
    name: str
