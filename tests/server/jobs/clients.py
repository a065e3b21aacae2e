"""Talks to a server about its jobs."""

import httpx

from tests.server.harness import cloud_ply

CLOUD = cloud_ply(600)


def submit(server, content=CLOUD, headers=None, **query):
    """The id of a new job."""
    reply = server.client.post("/v1/jobs", params=query, content=content, headers=headers)
    assert reply.status_code == 202, reply.text
    return reply.json()["id"]


def status(server, id):
    return server.client.get(f"/v1/jobs/{id}").raise_for_status().json()


def once(server, id, **expected):
    """The job's status, once it has these values."""

    def reached():
        job = status(server, id)
        found = expected.items() <= job.items()
        assert found or not job["finished_at"], job
        return found and job

    return server.wait_for(reached, f"a job to have {expected}")


def result(server, id) -> httpx.Response:
    once(server, id, state="done")
    return server.client.get(f"/v1/jobs/{id}/result").raise_for_status()


def files_in(data_dir):
    return sorted(path.name for path in data_dir.glob("jobs/*.[ir]*"))
