"""HTML for notebooks and the report. Every template escapes, so a model's text stays text."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from IPython.display import HTML

from support.evaluation.heldout import Item
from support.records import Group, Score, Span

templates = jinja2.Environment(loader=jinja2.PackageLoader("support.evaluation"), autoescape=True, trim_blocks=True)


def side_by_side(items: Sequence[Item]) -> HTML:
    return HTML(templates.get_template("side_by_side.html").render(items=items))


def shaded_tokens(
    group: Group, scores: Sequence[Score], spans: Sequence[Sequence[Span]], advantages: Sequence[np.ndarray]
) -> HTML:
    """A group's completions, each token shaded by its advantage: blue is made likelier, and red less likely."""
    scale = max(1.0, *(np.abs(each).max() for each in advantages))
    rows = []
    for completion, score, places, values in zip(group.completions, scores, spans, advantages, strict=True):
        # Tokens that share a character share a span, which is drawn once.
        tokens = [
            (span, next(same)[1]) for span, same in itertools.groupby(zip(places, values, strict=True), lambda t: t[0])
        ]
        cells = [(completion.text[start:end] or "∎", value, 0.6 * abs(value) / scale) for (start, end), value in tokens]
        rows.append((score, cells))
    return HTML(templates.get_template("shaded_tokens.html").render(group=group, rows=rows))


def metrics_table(parts: Mapping[str, Mapping[str, Mapping[str, Any]]]) -> pd.DataFrame:
    """One row for each metric of each part: a domain, a difficulty or a run."""
    rows = {(part, name): found for part, metrics in parts.items() for name, found in metrics.items()}
    interval = {end: f"change, 95% {end}" for end in ("low", "high")}
    return pd.DataFrame.from_dict(rows, orient="index").rename(columns=interval).round(3)
