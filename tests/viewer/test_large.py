"""More points than are drawn, through a job."""

import pytest
from playwright.sync_api import expect

from benchmarks.surveys import write_survey
from tests.server.harness import Server, tiny_model
from tests.viewer.browser import Viewer, where

pytestmark = pytest.mark.long

# Counts the points of each call, which is what a device's time follows.
_COUNTING = """
window.drawn = [];
const draw = WebGL2RenderingContext.prototype.drawArrays;
WebGL2RenderingContext.prototype.drawArrays = function (kind, first, count) {
  if (kind === this.POINTS) drawn.push(count);
  draw.call(this, kind, first, count);
};
"""


def test_a_survey_is_thinned_and_sketched_while_it_moves(browser, tmp_path):
    write_survey(tmp_path / "survey.laz", 2_200_000)
    with Server(tiny_model(tmp_path / "parts", "segmentation")) as server:
        viewer = Viewer(browser, server.url)
        viewer.page.add_init_script(_COUNTING)
        viewer.open(key=None)("#file").set_input_files(tmp_path / "survey.laz")
        expect(viewer("#thinned")).to_contain_text("2,000,000 points of 2,200,000")
        viewer.model("parts").click()
        viewer.wait_for_result()
    assert "v1/jobs" in viewer("#curl").text_content()
    counts = {name: int(count.replace(",", "")) for name, count in viewer.legend().items()}
    assert sum(counts.values()) == 2_200_000
    assert len(where(viewer.pixels(), viewer.swatch(max(counts, key=counts.get)))) > 3000

    viewer.page.evaluate("drawn.length = 0")
    viewer("canvas").press("ArrowLeft")
    viewer.pixels()
    sketch, *parts = viewer.page.evaluate("drawn")
    assert sum(parts) == 2_000_000
    assert max(sketch, *parts) < 1_000_000  # Software could not draw that many in a frame.
    assert viewer.complaints == []
    viewer.context.close()
