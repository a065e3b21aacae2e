"""TriTransNet against its formulas, and the corners of PCT's sampling."""

import pytest
import torch
from torch.nn.functional import gelu

from pointserve.geometry import InputError
from pointserve.models import Model
from pointserve.models.networks import PointCloudTransformerSettings, TriTransSettings
from pointserve.models.networks.offset_attention import OffsetAttention, lay_out
from pointserve.models.probes import probe

from ..geometry.meshes import mesh, subdivide, torus
from .small import manifest_of, network_of


def test_tritransnet_follows_its_formulas():
    network = network_of("tritrans")
    centroids, angles, offsets, neighbours = probe(manifest_of("tritrans"), 120)

    def face_convolution(layer, f):
        n = f[neighbours]
        terms = [f, n.sum(1), (n - n.roll(1, 1)).abs().sum(1), (f[:, None] - n).abs().sum(1)]
        return gelu(layer.mix.norm(layer.mix.linear(torch.cat(terms, dim=1))))

    def attend(layer, x):
        q = layer.query(x)
        a = (q @ q.T).softmax(dim=1)
        r = (a / (1e-9 + a.sum(dim=0))).T @ layer.value(x)
        return x + gelu(layer.output.norm(layer.output.linear(x - r)))

    with torch.no_grad():
        x = face_convolution(network.embedding, angles)
        position = face_convolution(network.position, centroids)
        x1 = attend(network.stages[0].attention, x + position)
        x2 = attend(network.stages[1].attention, x1 + position)
        pooled = torch.cat([x1, x2], dim=1).mean(dim=0, keepdim=True)
        expected = network.output(gelu(network.hidden.norm(network.hidden.linear(pooled))))
    served = Model("", manifest_of("tritrans"), network).logits(
        centroids, angles, offsets, neighbours
    )
    torch.testing.assert_close(served, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("bounds", [[0, 9, 18], [0, 5, 18]])
def test_the_offset_attention_that_a_gpu_runs(bounds):
    torch.manual_seed(0)
    plain, features = OffsetAttention(16, value_bias=True, gelu=True).eval(), torch.randn(18, 16)
    tokens = lay_out(torch.tensor(bounds), features.device)
    with torch.no_grad():
        fused = plain.fused()
        result = fused.padded(features, fused.mix(features), tokens)
        torch.testing.assert_close(result, plain(features, tokens))


def test_the_base_forms_size():
    weights = TriTransSettings().build("classification", 30).parameters()
    convolutions = (4 * 6 + 3) * 128 + (4 * 3 + 3) * 128  # four terms, a bias and a norm
    attention = (32 + 128 + 128 + 3) * 128
    head = (256 + 2) * 128 + 129 * 30
    assert sum(weight.numel() for weight in weights) == convolutions + 2 * attention + head


def test_a_mesh_model_labels_faces_unless_asked_for_points():
    model = Model("", manifest_of("tritrans-faces"), network_of("tritrans-faces"))
    shape = mesh(*subdivide(*torus()))
    faces, points = model.predict(shape), model.predict(shape, on="points")
    assert (faces.on, len(faces.labels)) == ("faces", shape.face_count)
    assert (points.on, len(points.labels)) == ("points", len(shape.points))
    with pytest.raises(InputError) as refusal:
        model.predict(shape.points)
    assert refusal.value.cause == "needs_mesh"


def test_neighbours_outside_the_mesh_are_refused():
    model = Model("", manifest_of("tritrans"), network_of("tritrans"))
    *inputs, cells = probe(model.manifest, 120)
    with pytest.raises(ValueError, match="neighbours"):
        model.logits(*inputs, cells + 1)
    with pytest.raises(ValueError, match="needs cells"):
        model.logits(*inputs)


def test_pct_passes_over_the_origin_and_repeats_the_first_point_of_a_small_cloud():
    settings = PointCloudTransformerSettings(centres=(6, 3), neighbours=2)
    line = torch.tensor([1.0, 0, 0]) * torch.tensor([1.0, 0.01, 0.9, 0.5])[:, None]
    first, second = settings.build("classification", 2).plan(
        line.repeat(2, 1), torch.tensor([0, 4, 8])
    )
    assert first.centres.tolist() == [0, 3, 2, 0, 0, 0, 4, 7, 6, 4, 4, 4]
    assert second.centres.tolist() == [0, 1, 2, 6, 7, 8]
