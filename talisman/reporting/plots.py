"""A report's curves: a line per strategy or measure, with a band from the lowest seed to the highest."""

import io
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from talisman.media.drawing import data_url

Metrics = dict[str, Any]
Series = Callable[[Sequence[Metrics]], Sequence[float | None]]  # from one seed's rounds, a value per round
Runs = Mapping[str, Sequence[Sequence[Metrics]]]  # strategy -> seed -> round, from round 0


def curves(
    runs: Runs,
    title: str,
    x_label: str,
    x: Series,
    y: Series,
    guides: Mapping[str, Series] | None = None,
    y_limits: tuple[float, float] | None = None,
) -> dict[str, str]:
    """`guides` are dashed lines to compare with."""

    def stacked(series: Series, seeds: Sequence[Sequence[Metrics]]) -> np.ndarray:
        rounds = min(map(len, seeds))
        return np.array([series(seed[:rounds]) for seed in seeds], dtype=float)

    # A `$` in a class name is not the start of a formula.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9, "svg.hashsalt": "talisman"}):
        figure = Figure(figsize=(4.6, 3.1), layout="constrained")
        axes = figure.subplots()
        palette = [matplotlib.colormaps["tab20"](shade) for shade in (*range(0, 20, 2), *range(1, 20, 2))]
        for (strategy, seeds), colour in zip(runs.items(), cycle(palette)):
            xs, ys = stacked(x, seeds).mean(axis=0), stacked(y, seeds)
            axes.plot(xs, ys.mean(axis=0), marker="o", markersize=4, label=strategy, color=colour)
            axes.fill_between(xs, ys.min(axis=0), ys.max(axis=0), alpha=0.15, color=colour, linewidth=0)
        longest = max(runs.values(), key=lambda seeds: min(map(len, seeds)))
        for (name, guide), style in zip((guides or {}).items(), ("--", ":"), strict=False):
            axes.plot(
                stacked(x, longest).mean(axis=0),
                stacked(guide, longest).mean(axis=0),
                style,
                color="gray",
                label=name,
            )
        axes.set(title=title, xlabel=x_label, ylim=y_limits)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False, fontsize=8)
        content = io.BytesIO()
        figure.savefig(content, format="svg", metadata={"Date": None})
    return {"title": title, "picture": data_url(content.getvalue(), "svg+xml")}
