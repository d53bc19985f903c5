"""The figures that a notebook and the report share."""

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

BASE, TRAINED, FAULT = "#8a8f98", "#1f6fb2", "#c8452f"
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": mpl.cycler(color=[TRAINED, "#e08a1e", "#3a9367", FAULT, "#7a5ea8", BASE]),  # type: ignore[attr-defined]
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


@mpl.rc_context(STYLE)
def training_curves(metrics: list[dict[str, Any]]) -> Figure:
    """Each step, a moving mean, and a dashed line wherever another version of the reward took over."""
    table = pd.DataFrame(metrics).reindex(columns=["step", "reward_version", *CURVES]).set_index("step")
    versions = table["reward_version"].replace("", None).dropna()
    changes = versions[versions != versions.shift()]
    figure = Figure(figsize=(12, 6.5))
    for axes, (name, title) in zip(figure.subplots(3, 4, sharex=True).flat, CURVES.items(), strict=True):
        if table[name].isna().all():
            axes.text(0.5, 0.5, "not measured in this run", transform=axes.transAxes, color=BASE, ha="center")
            axes.set_yticks([])
        axes.plot(table[name], ".", color=TRAINED, alpha=0.3)
        axes.plot(table[name].rolling(max(1, len(table) // 6), center=True, min_periods=1).mean(), color=TRAINED)
        axes.set_title(title)
        for step in changes.index[1:]:
            axes.axvline(step, color=FAULT, linestyle="--", linewidth=1)
    top = figure.axes[0]
    for step, version in changes.items():
        top.text(step, 0.03, f" {version[:6]}", transform=top.get_xaxis_transform(), color=FAULT, size=8)
    figure.supxlabel("Step", size=10)
    return figure


@mpl.rc_context(STYLE)
def before_and_after(metrics: dict[str, dict[str, Any]]) -> Figure:
    """Each share for both models, and beside it the change with its interval."""
    idle = [
        "reasoning_words",
        *(name for name in metrics if name == "unsure" and not metrics[name]["base"] + metrics[name]["trained"]),
    ]
    shares = {name.replace("_", " "): found for name, found in metrics.items() if name not in idle}
    table = 100 * pd.DataFrame(shares, index=["base", "trained", "low", "high"]).T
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
    changes.set_xlabel("Change in points, with its paired 95% interval")
    return figure
