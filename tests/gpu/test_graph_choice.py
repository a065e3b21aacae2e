"""Which passes are recorded as CUDA graphs, with a stand-in for the graph itself."""

import random
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch

from pointserve.models import graphs


@pytest.fixture
def graph(monkeypatch):
    graph = Mock()
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: graph)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(graphs, "_side_stream", lambda device: None)
    return graph


def after_passes(sizes):
    recorder = graphs.Graphs(lambda offsets, columns: columns[0], torch.device("cpu"))
    for size in sizes:
        recorder.replay(torch.tensor([0, size]), [torch.zeros(1)])
    return recorder


def test_many_sizes_that_recur_are_seldom_recorded(graph):
    recorder = after_passes(random.Random(0).choices(range(1, 300), k=5000))
    replaced = graph.capture_begin.call_count - graphs.MOST_GRAPHS
    assert len(recorder) == graphs.MOST_GRAPHS and 0 < replaced <= 5000 / graphs.PASSES_TO_REPLACE


@pytest.mark.parametrize(("fault", "left"), [("CUDA out of memory", 1), ("not permitted", 0)])
def test_only_a_want_of_memory_is_tried_again(graph, fault, left):
    graph.capture_end.side_effect = [RuntimeError(fault), None]
    assert len(after_passes([5] * 20)) == left
