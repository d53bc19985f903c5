"""`make notebooks`: run `laptop`, and store its outputs in the committed notebooks and the README's picture."""

import sys
from pathlib import Path

import matplotlib as mpl
import nbformat
import numpy as np
from matplotlib.figure import Figure

from support.evaluation.heldout import measure, read_evaluation
from support.evaluation.plots import BASE, STYLE, TRAINED
from support.evaluation.statistics import wilson
from support.model.loading import load_policy
from support.run.checkpoints import load_adapters
from support.run.folder import RunFolder
from support.run.series import run_series
from support.training.validation import answer

RUN = Path("outputs/laptop")


def tidy(outputs: list) -> list:
    """Join a cell's printed text, keeping only the last state of a progress bar."""
    joined: list = []
    for output in outputs:
        if joined and output.get("name") == joined[-1].get("name") == "stdout":
            joined[-1].text += output.text
        else:
            joined.append(output)
    for output in joined:
        if output.output_type == "stream":
            output.text = "\n".join(line.rpartition("\r")[2] for line in output.text.split("\n"))
    return joined


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    executed = {cell.id: cell for cell in nbformat.read(RUN / "notebooks" / path.name, 4).cells}
    for count, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
        if cell.id not in executed or executed[cell.id].source != cell.source:
            sys.exit(f"{path} has changed since {RUN} was made. Move that folder away and run this again.")
        cell.outputs, cell.execution_count = tidy(executed[cell.id].outputs), count
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
    nbformat.write(notebook, path)


def heldout_curve(run: RunFolder) -> dict[int, float]:
    """The share of held-out prompts that each kept checkpoint gets right. The two ends are the run's own figures."""
    ends, prompts = read_evaluation(run.path)["metrics"]["correct"], run.prompts("heldout")
    policy, curve = load_policy(run.settings), {0: ends["base"], run.saved_steps[-1]: ends["trained"]}
    for step in set(run.saved_steps) - set(curve):
        answers = answer(policy, load_adapters(run, policy.network, step), prompts, run.settings)
        curve[step] = float(np.mean([measure(*pair)["correct"] for pair in zip(prompts, answers, strict=True)]))
    return dict(sorted(curve.items()))


@mpl.rc_context(STYLE)
def plot(curve: dict[int, float], count: int) -> Figure:
    figure = Figure(figsize=(7, 3.2))
    axes, steps, percent = figure.subplots(), list(curve), 100 * np.array(list(curve.values()))
    low, high = 100 * np.transpose([wilson(round(share * count), count) for share in curve.values()])
    axes.fill_between(steps, low, high, color=TRAINED, alpha=0.15, linewidth=0, label="95% interval")
    axes.plot(steps, percent, "o-", color=TRAINED)
    axes.axhline(percent[0], color=BASE, linestyle="--", linewidth=1, label="the base model")
    for step, value in zip(steps, percent, strict=True):
        axes.annotate(f"{value:.1f}", (step, value), (0, 7), textcoords="offset points", ha="center", size=9)
    axes.set(xticks=steps, xlabel="GRPO step", ylabel=f"Correct, % of {count} held-out problems")
    axes.legend(loc="center right")
    return figure


if __name__ == "__main__":
    if not (RUN / "report.html").exists():
        run_series("laptop", {})
    for each in sorted(Path("notebooks").glob("0[1-6]_*.ipynb")):
        refresh(each)
    stored = RunFolder.read(RUN)
    plot(heldout_curve(stored), len(stored.prompts("heldout"))).savefig("docs/result.png", dpi=110)
