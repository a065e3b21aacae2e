"""Decides what the picture of a prediction shows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..geometry.display import Figure
from ..geometry.formats import Labels
from ..geometry.pictures import Entry, Legend, TooMuchOverdraw, png_page, render

_FIGURE_SIZE = (1000, 880)


def picture(figure: Callable[..., Figure], labels: Labels, summary: dict[str, Any]) -> bytes:
    """A PNG file of a shape in its class colours, with a legend.

    Args:
        figure: gives what to draw, and takes `as_cloud`.
        summary: the JSON reply, less its columns.
    """
    # A room is seen from above, where its ceiling would hide all the rest.
    hidden = np.array([name.lower() == "ceiling" for name in (*labels.class_names, "")])
    if hidden[labels.ids].all():
        hidden[:] = False
    legend = _likeliest(labels, summary) if "top" in summary else _counts(labels, summary, hidden)

    def draw(drawn: Figure) -> bytes:
        ids = labels.ids[drawn.rows]
        return png_page(render(drawn, labels.palette[ids], ~hidden[ids], _FIGURE_SIZE), legend)

    try:
        return draw(figure())
    except TooMuchOverdraw:
        return draw(figure(as_cloud=True))


def _likeliest(labels: Labels, summary: dict[str, Any]) -> Legend:
    colors = labels.palette.tolist()
    entries = []
    for top in summary["top"]:
        share = top["probability"]
        entries.append(Entry(top["label"], tuple(colors[top["class_id"]]), f"{share:.1%}", share))
    return Legend(summary["label"], summary["model"], entries)


def _counts(labels: Labels, summary: dict[str, Any], hidden: NDArray[np.bool_]) -> Legend:
    total, counts = len(labels.ids), summary["counts"]
    names = [*labels.class_names, "no label"]
    rows = [*(counts.get(name, 0) for name in labels.class_names), total - sum(counts.values())]
    entries = [
        Entry(f"{name} (not drawn)" if hide else name, tuple(color), f"{count:,}", count / total)
        for name, color, count, hide in zip(
            names, labels.palette.tolist(), rows, hidden, strict=True
        )
        if count
    ]
    return Legend(summary["model"], f"{total:,} {labels.on}", entries)
