"""Random bytes and names get no further than the first check, so some become real ones."""

import random

import schemathesis

from tests.server.harness import CUBE, cloud_ply

_random = random.Random(0)
_jobs = []
_MODELS = {"/v1/classify": ["kinds"], "/v1/segment": ["parts"]}
_POINTS = {"name": "points", "datatype": "FP32", "shape": [4, 3], "data": [*range(11), 0]}


def _often():
    return _random.random() < 0.7


@schemathesis.hook
def before_call(context, case, kwargs):
    model = _random.choice(_MODELS.get(case.path, ["kinds", "parts"]))
    in_path = case.path_parameters or {}
    if "name" in in_path and _often():
        in_path["name"] = model
    if "id" in in_path and _jobs and _often():
        in_path["id"] = _random.choice(_jobs)
    if case.path in (*_MODELS, "/v1/jobs") and _often():
        case.query = {**(case.query or {}), "model": model}

    file = _random.choice([CUBE, cloud_ply(100)])
    if isinstance(case.body, dict) and _often():
        if "file" in case.body:
            case.body["file"] = file
        elif "inputs" in case.body and _often():
            case.body["inputs"] = [_POINTS]
    elif case.media_type == "application/octet-stream" and _often():
        case.body = file


@schemathesis.hook
def after_call(context, case, response):
    if response.status_code == 202:
        _jobs.append(response.json()["id"])
