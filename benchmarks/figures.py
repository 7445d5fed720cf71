"""Draws the docs' pictures from the tables beside them, which are columns of two runs' metrics.

python -m benchmarks.figures
"""

import pathlib

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

FOLDER = pathlib.Path(__file__).parents[1] / "docs/figures"


def speedrun(paper: np.ndarray, fast: np.ndarray) -> Figure:
    axes = (figure := Figure(figsize=(4.8, 3.2), layout="constrained")).subplots()
    for label, run in (("The paper's recipe", paper), ("The speedrun", fast)):
        axes.plot(run["tokens"] / 1e6, run["heldout_standard_mlm_loss"], ".-", label=label)
    axes.axhline(paper["heldout_standard_mlm_loss"][-1], color="grey", lw=0.6, ls=":")
    axes.legend(frameon=False)
    _label(axes, "Held-out MLM loss, at tiny's size", "millions of tokens")
    return figure


def paper_recipe(paper: np.ndarray) -> Figure:
    loss, nsp = (figure := Figure(figsize=(8, 3), layout="constrained")).subplots(1, 2)
    for length in np.unique(paper["seq_length"]):
        own = paper[paper["seq_length"] == length]
        loss.plot(own["step"], own["heldout_mlm_loss"], ".-", label=f"rows of {length:.0f}")
        nsp.plot(own["step"], own["heldout_nsp_accuracy"], ".-")
    loss.plot(paper["step"], paper["heldout_unigram_loss"], ":", color="grey", label="unigram")
    loss.legend(frameon=False, fontsize=8, loc="center right")
    _label(loss, "Held-out MLM loss", "step")
    _label(nsp, "NSP accuracy, %", "step")
    return figure


def _label(axes: Axes, title: str, x: str) -> None:
    axes.set_title(title, fontsize=11)
    axes.set_xlabel(x)
    axes.locator_params("x", nbins=5)
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    paper, fast = (
        np.genfromtxt(FOLDER / f"{name}.csv", delimiter=",", names=True)
        for name in ("paper_recipe", "speedrun")
    )
    figures = {"speedrun": speedrun(paper, fast), "paper_recipe": paper_recipe(paper)}
    with matplotlib.rc_context({"svg.hashsalt": "bert_jax", "svg.fonttype": "none"}):
        for name, figure in figures.items():
            figure.savefig(FOLDER / f"{name}.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
