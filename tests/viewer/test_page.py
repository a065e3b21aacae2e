"""The viewer and /docs in Chromium, against a real server."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

from pointserve.geometry import read
from pointserve.geometry.surface import sample_surface
from tests.conftest import ROOT
from tests.server.harness import cloud_ply, program
from tests.viewer.browser import KEY, where
from tests.viewer.conftest import BACK, LEGS, MAX_POINTS, SEAT

CHAIR = (ROOT / "examples/chair.obj").read_bytes()


def chair_cloud(count, offset=0):
    """As text, and in yellow."""
    points = sample_surface(read(CHAIR), count)[0] + offset
    rows = (f"{x:.5f},{y:.5f},{z:.5f},240,200,0" for x, y, z in points)
    return "\n".join(["x,y,z,red,green,blue", *rows]).encode()


def run_curl(viewer, folder):
    program("curl")
    environment = os.environ | {"API_KEY": KEY, "no_proxy": "127.0.0.1"}
    command = viewer("#curl").text_content()
    assert KEY not in command
    return subprocess.run(
        ["sh", "-ec", command], cwd=folder, env=environment, check=True, capture_output=True
    ).stdout


@pytest.mark.parametrize("on", ["points", "faces", "cloud"])
def test_labels_are_drawn_in_the_legends_colours_and_can_be_hidden(viewer, server, on):
    content = chair_cloud(3000) if on == "cloud" else CHAIR
    if on == "faces":
        viewer("summary").click()
        viewer("[name=on]").select_option(on)
    viewer.label("chair", content)
    query = {"model": "parts", "on": on.replace("cloud", "points")}
    counts = server.client.post("/v1/segment", params=query, content=content).json()["counts"]
    assert viewer.legend() == {name: f"{counts[name]:,}" for name in (BACK, SEAT, LEGS)}
    assert viewer("#legend img").count() == 0

    def drawn():
        pixels = viewer.pixels()
        return [where(pixels, viewer.swatch(name)) for name in (BACK, SEAT, LEGS)]

    back, seat, legs = drawn()
    assert min(len(back), len(seat), len(legs)) > 300
    assert back[:, 0].mean() < seat[:, 0].mean() < legs[:, 0].mean()  # It stands upright.
    viewer.page.get_by_role("checkbox", name=SEAT).press("Space")
    _, hidden, more_legs = drawn()
    assert (len(hidden), len(more_legs) > len(legs)) == (0, True)
    viewer("#show-all").click()
    assert np.array_equal(drawn()[1], seat)


def test_the_download_is_what_the_curl_command_gives(viewer, tmp_path):
    name = """-a 'b' "c"; $(d), <img src=x onerror=alert(2)>.obj"""
    (tmp_path / name).write_bytes(CHAIR)
    viewer.label(name, CHAIR)
    assert viewer("#file-name").text_content() == name
    saved_as, content = viewer.download()
    assert saved_as.endswith(".labelled.ply")
    assert len(read(content).fields["label"]) == len(read(CHAIR).points)
    run_curl(viewer, tmp_path)
    assert (tmp_path / name.replace(".obj", ".labelled.ply")).read_bytes() == content
    assert {"read", "infer", "round trip"} <= set(viewer("#timings dt").all_text_contents())


def test_an_example_by_keyboard_with_its_top_classes(viewer, server):
    viewer("#open").focus()
    for key in "Tab", "Tab", "Enter":
        viewer.page.keyboard.press(key)
    expect(viewer("#file-facts")).to_have_text("PLY · 872 points · 832 faces")
    vase = (ROOT / "examples/vase.ply").read_bytes()
    verdict = server.client.post("/v1/inspect", content=vase).json()["models"][2]
    expect(viewer.model("ptv1")).to_be_disabled()
    expect(viewer.model("ptv1")).to_contain_text(verdict["detail"])

    for key in "Tab", "Tab", "Tab", "Enter":
        viewer.page.keyboard.press(key)
    viewer.wait_for_result()
    expect(viewer.model("kinds")).to_be_focused()
    top = json.loads(run_curl(viewer, ROOT / "examples"))["top"]
    assert list(viewer.legend().items()) == [(t["label"], f"{t['probability']:.1%}") for t in top]
    assert viewer("#headline").text_content() == top[0]["label"]


def test_colouring_and_steering_a_survey(viewer):
    """float32 would put every point of this chair in one of a few places."""
    viewer.label("near.csv", chair_cloud(3000))
    near = viewer.pixels()
    viewer.upload("far.csv", chair_cloud(3000, (563_000, 6_449_000, 100)))
    expect(viewer("#download")).to_have_text("Download far.labelled.ply")
    assert (np.abs(viewer.pixels().astype(int) - near).max(axis=2) > 8).mean() < 0.01

    def yellow():
        return where(viewer.pixels(), np.array([240, 200, 0]))

    viewer("[value=label]").press("ArrowRight")
    expect(viewer("#ramp")).to_be_visible()
    assert not len(where(viewer.pixels(), viewer.swatch(BACK)))
    viewer("[value=confidence]").press("ArrowRight")
    first = yellow()
    assert len(first) > 2000

    canvas, mouse = viewer("canvas"), viewer.page.mouse
    canvas.press("Shift+ArrowRight")
    np.testing.assert_allclose(yellow().mean(axis=0) - first.mean(axis=0), (0, 24), atol=3)
    canvas.press("Home")
    canvas.hover()
    mouse.wheel(0, 300)
    viewer.page.wait_for_function("() => new Promise(done => requestAnimationFrame(done))")
    assert len(yellow()) < 0.7 * len(first)
    viewer("#reset").click()
    canvas.hover()
    mouse.down()
    mouse.move(620, 240)
    mouse.up()
    assert not np.array_equal(yellow(), first)
    canvas.press("Home")
    assert np.array_equal(yellow(), first)


def test_a_wrong_key_and_a_dropped_bad_file_show_the_servers_words(tab, server):
    tab.open(key=None)
    expect(tab("#key")).to_be_focused()
    tab.page.keyboard.type("wrong\n")
    expect(tab("#problem-detail")).to_contain_text("the API key is not known here")
    tab.open().label("chair.obj", CHAIR)

    bad = "v 0 0 0\nv 1 0 0\nv <b>x</b> 0 0\nf 1 2 3\n"
    files = tab.page.evaluate_handle(
        "t => { const d = new DataTransfer(); d.items.add(new File([t], 'x.obj')); return d }",
        bad,
    )
    tab("main").dispatch_event("drop", {"dataTransfer": files})
    problem = server.client.post("/v1/inspect", files={"file": ("x.obj", bad)}).json()
    expect(tab("#problem-detail")).to_have_text(problem["detail"])
    expect(tab("#problem-code")).to_contain_text(problem["code"])
    expect(tab("#result:visible, canvas:visible")).to_have_count(0)


def test_a_large_file_goes_through_a_job_that_can_be_cancelled(viewer, server, hold, tmp_path):
    program("jq")
    content = cloud_ply(MAX_POINTS + 1)
    viewer.upload("large.ply", content)
    expect(viewer("#file-facts")).to_have_text("PLY · 5,001 points")
    expect(viewer.model("ptv1")).to_be_disabled()
    hold.touch()
    try:
        with viewer.page.expect_response(lambda reply: reply.status == 202):
            viewer.model("parts").click()
        expect(viewer("progress")).to_have_attribute("value", re.compile(r"0\.9"))
        with viewer.page.expect_response(lambda reply: reply.request.method == "DELETE") as reply:
            viewer("#cancel").click()
        assert server.client.get(reply.value.url).json()["state"] == "cancelled"
        expect(viewer("#progress:visible, #problem:visible, #result:visible")).to_have_count(0)
    finally:
        hold.unlink()

    with viewer.page.expect_response(lambda reply: reply.request.method == "DELETE") as reply:
        viewer.model("parts").click()
    viewer.wait_for_result()
    assert server.client.get(reply.value.url).status_code == 404
    (tmp_path / "large.ply").write_bytes(content)
    run_curl(viewer, tmp_path)
    assert viewer.download() == (
        "large.labelled.ply",
        (tmp_path / "large.labelled.ply").read_bytes(),
    )


def test_the_api_page_works_offline_under_the_prefix(tab):
    tab.page.goto(f"{tab.url}/docs")
    tab(".opblock-summary-control:has([data-path='/readyz'])").click()
    tab.page.get_by_role("button", name="Try it out").click()
    tab.page.get_by_role("button", name="Execute").click()
    expect(tab(".request-url")).to_contain_text(f"{tab.url}/readyz")
    expect(tab(".live-responses-table")).to_contain_text('"ready"')
