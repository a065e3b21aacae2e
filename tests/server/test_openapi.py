"""The OpenAPI document is valid, and true of real replies."""

import jsonschema
import openapi_spec_validator
import pytest

from pointserve.models.options import Options
from tests.server.harness import CUBE


@pytest.fixture(scope="module")
def document(server):
    return server.client.get("/openapi.json").json()


def test_the_document_is_valid_and_the_page_shows_it(server, document):
    openapi_spec_validator.validate(document)
    assert "/openapi.json" in server.client.get("/docs").text


def test_a_wrong_method_is_told_every_right_one(server):
    assert server.client.put("/v1/jobs/any").headers["allow"] == "DELETE, GET, HEAD"


def test_the_parameters_are_the_options_and_the_served_models(document):
    def parameters(path):
        return {each["name"]: each for each in document["paths"][path]["post"]["parameters"]}

    segment, classify = parameters("/v1/segment"), parameters("/v1/classify")
    assert list(segment) == ["model", *Options.model_fields]
    assert segment["model"]["schema"]["enum"] == ["parts", "other-parts"]
    assert (segment["model"]["required"], classify["model"]["required"]) == (True, False)
    assert all(parameter["description"] for parameter in segment.values())


def test_every_listed_value_of_a_parameter_is_understood(server, document):
    for parameter in document["paths"]["/v1/segment"]["post"]["parameters"]:
        for value in parameter["schema"].get("enum", []):
            query = {"model": "parts", parameter["name"]: value}
            query |= {"output": "view"} if "attach" in query else {}
            reply = server.client.post("/v1/segment", params=query, content=CUBE)
            assert reply.is_success, reply.text


@pytest.mark.parametrize(
    ("route", "target", "content", "status"),
    [
        ("/v1/classify", "", CUBE, 200),
        ("/v1/classify", "?output=ply", CUBE, 200),
        ("/v1/segment", "?model=parts", CUBE, 200),
        ("/v1/segment", "?model=parts", b"", 422),
        ("/v1/segment", "?model=nothing", CUBE, 404),
        ("/v1/inspect", "", CUBE, 200),
        ("/v1/inspect", "?top_k=3", CUBE, 422),
        ("/v1/models", "", None, 200),
        ("/v1/models/{name}", "parts", None, 200),
        ("/v1/models/{name}", "nothing", None, 404),
        ("/healthz", "", None, 200),
        ("/readyz", "", None, 200),
        ("/metrics", "", None, 200),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_replies_are_as_described(server, document, route, target, content, status):
    method = "get" if content is None else "post"
    reply = server.client.request(method, route.removesuffix("{name}") + target, content=content)
    assert reply.status_code == status
    described = document["paths"][route][method]["responses"][str(status)]
    assert all(name in reply.headers for name in described["headers"])
    media_type = reply.headers["content-type"].partition(";")[0]
    schema = described["content"][media_type]["schema"]
    if media_type.endswith("json"):
        # A key that the document lacks is a departure too.
        closed = {"unevaluatedProperties": False, "components": document["components"]}
        jsonschema.Draft202012Validator(schema | closed).validate(reply.json())
