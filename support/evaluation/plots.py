"""What a notebook and the report show: figures, tables of escaped HTML, and training's progress bar.

Every notebook imports this, so it does not import JAX.
"""

import itertools
import re
import statistics
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jinja2
import matplotlib as mpl
import numpy as np
import pandas as pd
from IPython.display import HTML
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from tqdm import tqdm

from support.evaluation.audit import Audit
from support.evaluation.heldout import Item
from support.records import Group, Score, Span, ValidationResult
from support.run.folder import RunFolder

BASE, TRAINED, FAULT, CHOSEN = "#8a8f98", "#1f6fb2", "#c8452f", "#3a9367"
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": mpl.cycler(color=[TRAINED, "#e08a1e", CHOSEN, FAULT, "#7a5ea8", BASE]),  # type: ignore[attr-defined]
    "axes.titlesize": 11,
    "figure.constrained_layout.use": True,
    "figure.dpi": 90,
    "legend.frameon": False,
    "text.parse_math": False,  # A dollar sign in a user's text is a dollar sign.
}
CURVES = {
    "reward": "Reward",
    "correct": "Correct",
    "no_signal": "Groups without signal",
    "format_tier": "Format tier",
    "reasoning_tier": "Reasoning tier",
    "correctness_tier": "Correctness tier",
    "conciseness_tier": "Conciseness tier",
    "tokens": "Tokens a completion",
    "truncated": "Cut off",
    "entropy": "Entropy, nats a token",
    "logprob_gap": "Sampler-trainer gap, nats",
    "kl": "KL from the reference",
}
METRICS = {
    "correct": "Correct",
    "correct_and_sound": "Correct, with sound work",
    "correct_unchecked": "Correct, with work that code could not check",
    "unsure": "Answer could not be checked",
    "win_rate": "Share of the judge's votes",
    "length_controlled_win_rate": "The same, at equal length",
    "well_formed": "Well formed",
    "truncated": "Cut off",
    "reasoning_words": "Words of reasoning",
}
SHARES = ("correct", "no_signal", "truncated")
LONGEST_MEAN = 20
SMALL = (3.6, 2.0)

templates = jinja2.Environment(loader=jinja2.PackageLoader("support.evaluation"), autoescape=True, trim_blocks=True)

_BAR_FORMAT = "Step {n_fmt}/{total_fmt} |{bar}| {elapsed}{postfix}"


@mpl.rc_context(STYLE)
def training_curves(metrics: list[dict[str, Any]]) -> Figure:
    """Each step, a trailing mean, and a dashed line wherever another version of the reward took over."""
    table, figure = _by_step(metrics), Figure(figsize=(12, 6.5))
    for axes, (name, title) in zip(figure.subplots(3, 4, sharex=True).flat, CURVES.items(), strict=True):
        if table[name].isna().all():
            axes.text(0.5, 0.5, "not measured in this run", transform=axes.transAxes, color=BASE, ha="center")
            axes.set_yticks([])
        _draw_curve(axes, table, name)
        axes.set_title(title)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, fontsize=9)
    figure.supxlabel("Step", size=10)
    return figure


@mpl.rc_context(STYLE)
def separate_curves(metrics: list[dict[str, Any]]) -> dict[str, Figure]:
    """The same curves as small figures, by title. Those that the run did not measure are left out."""
    table, figures = _by_step(metrics), {}
    for name, title in CURVES.items():
        if table[name].notna().any():
            figures[title] = Figure(figsize=SMALL)
            axes = figures[title].subplots()
            _draw_curve(axes, table, name)
            axes.update_datalim([(table.index.min(), 0), (table.index.max(), 0)], updatey=False)
            axes.set_xlabel("Step", labelpad=1)
    return figures


@mpl.rc_context(STYLE)
def validation_curve(results: Sequence[ValidationResult], chosen_step: int | None) -> Figure:
    """The gain over the base model at each validation, with the evaluated step marked."""
    figure = Figure(figsize=(4.2, 2.6))
    axes = figure.subplots()
    axes.axhline(0, color=BASE, linewidth=1)
    axes.plot(
        [result.step for result in results],
        [100 * result.gain for result in results],
        "o-",
        color=TRAINED,
        markersize=4,
    )
    if chosen_step is not None:
        axes.axvline(chosen_step, color=CHOSEN, linewidth=1.5, zorder=1, label=f"evaluated: step {chosen_step}")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    _tick_whole_steps(axes)
    axes.set(xlabel="Step", ylabel="Gain over base, points")
    return figure


@mpl.rc_context(STYLE)
def before_and_after(metrics: dict[str, dict[str, Any]]) -> Figure:
    """Each share for both models, and beside it the change with its interval."""
    shares = {metric_label(name): found for name, found in worth_showing(metrics).items() if is_share(name, found)}
    table = 100 * pd.DataFrame(shares, index=["base", "trained", "low", "high"], dtype=float).T
    figure, rows = Figure(figsize=(9, 1.3 + 0.5 * len(table))), np.arange(len(table))
    levels, changes = figure.subplots(1, 2, sharey=True)
    for name, offset, colour in (("base", -0.2, BASE), ("trained", 0.2, TRAINED)):
        levels.bar_label(levels.barh(rows + offset, table[name], 0.38, color=colour, label=name), fmt="%.0f", padding=3)
    levels.set(yticks=rows, yticklabels=table.index, xlim=(0, 110), xlabel="% of held-out prompts")
    levels.invert_yaxis()
    levels.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    changes.hlines(rows, table["low"], table["high"], color=TRAINED)
    changes.plot(table["trained"] - table["base"], rows, "o", color=TRAINED)
    changes.axvline(0, color=BASE, linewidth=1)
    changes.set_xlabel("Change in points, with its 95% interval")
    return figure


def side_by_side(items: Sequence[Item]) -> HTML:
    """A table of each prompt, beside both models' answers."""
    return HTML(templates.get_template("side_by_side.html").render(items=items))


def shaded_tokens(
    group: Group, scores: Sequence[Score], spans: Sequence[Sequence[Span]], advantages: Sequence[np.ndarray]
) -> HTML:
    """A group's completions, each token shaded by its advantage: blue is made likelier, and red less likely."""
    scale = max(1.0, *(np.abs(each).max() for each in advantages))
    rows = []
    for completion, score, places, values in zip(group.completions, scores, spans, advantages, strict=True):
        # Tokens that share a character share a span, which is drawn once.
        cells = []
        for (start, end), tokens in itertools.groupby(zip(places, values, strict=True), lambda token: token[0]):
            _, value = next(tokens)
            cells.append((completion.text[start:end] or "∎", value, 0.6 * abs(value) / scale))
        rows.append((score, cells))
    return HTML(templates.get_template("shaded_tokens.html").render(group=group, rows=rows))


def metrics_table(parts: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> pd.DataFrame:
    """One row for each metric of each part: a domain, a difficulty or a run."""
    rows = {(part, name): found for part, metrics in parts.items() for name, found in metrics.items()}
    interval = {end: f"change, 95% {end}" for end in ("low", "high")}
    return pd.DataFrame.from_dict(rows, orient="index").rename(columns=interval).round(3)


class ProgressBar:
    """Use it in a `with`, and give `update` to `Trainer.train` as `on_step`."""

    def __init__(self, run: RunFolder) -> None:
        from support.training.schedule import wanted_steps  # It brings JAX, which only training may need.

        self._audit = Audit(run)
        step, steps = max(run.saved_steps, default=0), wanted_steps(run.settings, len(run.prompts("train")))
        self._bar = tqdm(initial=step, total=max(step, steps), bar_format=_BAR_FORMAT, file=sys.stdout, ncols=90)
        self._seconds: list[float] = []
        self._told: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.leave = bool(self._seconds)
        self._bar.close()

    def write(self, line: str) -> None:
        """Print a line above the bar."""
        self._bar.write(line)

    def update(self, metrics: dict[str, Any]) -> None:
        bar = self._bar
        self._seconds.append(metrics["seconds"])  # The bar's own estimate would count compiling and the warm start.
        bar.n, bar.total = metrics["step"], metrics["total_steps"]
        left = statistics.median(self._seconds[-20:]) * (bar.total - bar.n)
        bar.set_postfix(left=bar.format_interval(left), reward=metrics.get("reward"))
        for finding in self._audit.watch(metrics):
            bar.write(f"Audit. {finding} For example: {[each.text[:200] for each in finding.examples[:1]]}")
        if failure := metrics.get("check_failure"):
            kind = " ".join(failure.split()[:3])  # Its first three words name the kind of failure.
            self._write_once(kind, f"Your {failure}")
        if error := metrics["reward_error"]:
            self._write_once(error, f"Your edit to the reward was not adopted. {error}")

    def _write_once(self, subject: str, line: str) -> None:
        if subject not in self._told:
            self._told.add(subject)
            self.write(line)


def metric_label(name: str) -> str:
    """A held-out metric in plain words, whether or not this release knows it."""
    if tries := re.fullmatch(r"pass@(\d+)", name):
        return "Correct in one sampled try" if tries[1] == "1" else f"Correct in at least one of {tries[1]} tries"
    return METRICS.get(name) or name.replace("_", " ").capitalize()


def is_share(name: str, found: Mapping[str, Any]) -> bool:
    """Whether a held-out metric is shown as a percentage."""
    return name != "reasoning_words" and all(0 <= found[model] <= 1 for model in ("base", "trained"))


def worth_showing(metrics: Mapping[str, Mapping[str, Any]]) -> dict[str, Mapping[str, Any]]:
    """The metrics, less `unsure` where every answer could be checked."""
    return {name: found for name, found in metrics.items() if name != "unsure" or found["base"] + found["trained"]}


def mean_window(steps: int) -> int:
    """How many steps the moving mean of a run this long spans."""
    return min(max(1, steps // 6), LONGEST_MEAN)


def _by_step(metrics: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(metrics).reindex(columns=["step", "reward_version", *CURVES]).set_index("step")


def _draw_curve(axes: Axes, table: pd.DataFrame, name: str) -> None:
    values, window = table[name].astype(float), mean_window(len(table))
    faint: Any = {"linewidth": 0.6} if values.count() > 100 else {"marker": ".", "linestyle": ""}
    axes.plot(values.dropna(), color=TRAINED, alpha=0.3, label="each step", **faint)
    # Trailing: a centred mean would show a collapse before it happened.
    axes.plot(values.rolling(window, min_periods=1).mean(), color=TRAINED, label=f"trailing {window}-step mean")
    for step, version in _new_versions(table).items():
        axes.axvline(step, color=FAULT, linestyle="--", linewidth=1, label=f"step {step}: reward version {version}")
    _tick_whole_steps(axes)
    if name in SHARES and values.count():
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _new_versions(table: pd.DataFrame) -> pd.Series:
    """Each version of the reward after the first, by the step at which it took over."""
    versions = table["reward_version"].replace("", None).dropna()
    return versions[versions != versions.shift()].iloc[1:]


def _tick_whole_steps(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
