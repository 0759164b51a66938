"""The report's figures, as SVG."""

import io
import itertools
import math
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, ScalarFormatter
from sklearn.manifold import TSNE

from fal_offline.compare.experiment import RANDOM
from fal_offline.compare.results import ReferenceEmbeddings, Report

COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294", "#8c510a"]
MAP_BACKGROUND, MAP_PICKS, MAP_COLUMNS = 1500, 3000, 4
STYLE: Any = {"font.size": 10, "axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "fal"}


def render_charts(results: Report, embeddings: ReferenceEmbeddings) -> dict[str, str]:
    """Return the SVG text of each figure, by name."""
    with matplotlib.rc_context(STYLE):
        figures = {
            "by_labels": _plot_curves(results, "labels", "score", results["measure"]),
            "by_round": _plot_curves(results, "round", "score", results["measure"]),
            "objective": _plot_curves(results, "round", "objective", "gain over the start"),
            "uploads": _plot_uploads(results),
            "picks": _plot_picks(results, embeddings),
        }
        if results["policies"][RANDOM]["boxes"]:
            figures["by_boxes"] = _plot_curves(results, "boxes", "score", results["measure"])
        return {name: _render_svg(figure) for name, figure in figures.items()}


def _iter_policy_styles(results: Report) -> Iterator[tuple[str, Report, str, str]]:
    """Yield each policy's name, report, color and marker."""
    styles = itertools.cycle(itertools.product("os^Dv", COLORS))
    for name, policy in results["policies"].items():
        marker, color = (".", "#555555") if name == RANDOM else next(styles)
        yield name, policy, color, marker


def _create_axes(height: float = 3.8) -> tuple[Figure, Axes]:
    figure = Figure((7.6, height), layout="constrained")
    return figure, figure.subplots()


def _plot_curves(results: Report, x_key: str, y_key: str, label: str) -> Figure:
    figure, axes = _create_axes()
    for name, policy, color, marker in _iter_policy_styles(results):
        points = policy["curve"] + (policy["further"] if x_key != "round" else [])
        x = [point.get(x_key, index) for index, point in enumerate(points)]
        y, error = (np.array([point[key] or 0 for point in points]) for key in (y_key, f"{y_key}_error"))
        axes.plot(x, y, "--" if name == RANDOM else "-", color=color, marker=marker, markersize=4, label=name)
        axes.fill_between(x, y - error, y + error, color=color, alpha=0.15, linewidth=0)
    if x_key == "round":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    elif results["policies"][RANDOM]["curve"][0][x_key]:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set(xlabel=x_key, ylabel=label)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _plot_uploads(results: Report) -> Figure:
    policies = results["policies"]
    figure, axes = _create_axes(1.4 + 0.45 * len(policies))
    bars = {
        "every offer's pixels, as in the papers": [policy["offered_bytes"] for policy in policies.values()],
        "sketches, messages and selected frames": [
            policy["sketch_bytes"] + policy["message_bytes"] + policy["upload_bytes"]
            for policy in policies.values()
        ],
    }
    for offset, color, (label, sizes) in zip((-0.2, 0.2), ("#b0b0b0", COLORS[0]), bars.items(), strict=True):
        bar_container = axes.barh(
            np.arange(len(sizes)) + offset, np.array(sizes) / 1e6, 0.4, color=color, label=label
        )
        axes.bar_label(bar_container, fmt="%.2f", padding=3, fontsize=8)
    axes.set_yticks(range(len(policies)), list(policies))
    axes.invert_yaxis()
    axes.set_xlabel("megabytes")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def _plot_picks(results: Report, embeddings: ReferenceEmbeddings) -> Figure:
    """Plot the first seed's picks. All panels show the same fraction, so their counts are comparable."""
    picks = {
        name: sorted(set(itertools.chain(*policy["picks"][0][1:])))
        for name, policy in results["policies"].items()
    }
    rng, random_count = np.random.default_rng(0), max(len(picks[RANDOM]), 1)
    fraction = min(1.0, MAP_PICKS / (random_count * len(picks)))
    shown = {
        name: rng.permutation(policy_picks)[
            : math.ceil(fraction * min(len(policy_picks), random_count))
        ].tolist()
        for name, policy_picks in picks.items()
    }
    background = embeddings.sample_frames(MAP_BACKGROUND)
    frames = sorted({*background, *itertools.chain(*shown.values())})
    layout = TSNE(perplexity=min(30.0, (len(frames) - 1) / 3), init="random", max_iter=500, random_state=0)
    positions = layout.fit_transform(embeddings.get_vectors(frames))
    columns = min(MAP_COLUMNS, len(picks))
    rows = math.ceil(len(picks) / columns)
    figure = Figure((2.9 * columns, 2.9 * rows), layout="constrained")
    for index, (name, _, color, _) in enumerate(_iter_policy_styles(results), 1):
        axes = figure.add_subplot(rows, columns, index)
        for group, size, group_color in ((background, 4, "#d4d4d4"), (shown[name], 12, color)):
            x, y = positions[np.searchsorted(frames, group)].T
            axes.scatter(x, y, size, group_color, linewidths=0, rasterized=True)
        axes.set_title(f"{name}: {len(shown[name])} of {len(picks[name])}", fontsize=10)
        axes.set_axis_off()
    return figure


def _render_svg(figure: Figure) -> str:
    figure.savefig(text := io.StringIO(), format="svg", dpi=150, metadata={"Date": None})
    return text.getvalue()
