"""report.html: one page for a run, which needs no other file and no network."""

import base64
import io
import itertools
import math
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from support.evaluation import plots
from support.evaluation.audit import audit
from support.evaluation.heldout import Item, read_evaluation
from support.evaluation.views import metrics_table, templates
from support.evaluation.wording import headline
from support.run.folder import RunFolder
from support.run.storage import write_whole

MAX_GROUPS = 1500
_NOT_SHOWN: Any = {"reference": True, "criteria": True, "scores": {"__all__": {"steps"}}}


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return base64.b64encode(image.getvalue()).decode()


def _reward_events(metrics: list[dict[str, Any]]) -> list[tuple[int, str]]:
    events = []
    for (version, error), rows in itertools.groupby(metrics, lambda row: (row["reward_version"], row["reward_error"])):
        refusal = f"; an edit was not adopted ({error})" if error else ""
        events.append((next(rows)["step"], f"reward version {version or 'unknown'}{refusal}"))
    return events


def write_report(run: RunFolder, items: Sequence[Item]) -> Path:
    evaluation, metrics = read_evaluation(run.path), run.metrics()
    group_count = sum(row["groups"] for row in metrics)
    chosen = itertools.islice(run.rollouts(), 0, None, math.ceil(group_count / MAX_GROUPS) or 1)
    parts = {"By domain": evaluation["by_domain"], "By difficulty": evaluation["by_difficulty"]}
    parts["By operation"] = evaluation.get("by_operation")
    page = templates.get_template("report.html").render(
        name=run.path.absolute().name,
        nonce=secrets.token_hex(16),
        settings=run.settings,
        ending=(run.manifest.get("ending") or {}).get("message", ""),
        evaluation=evaluation,
        headline=headline(evaluation),
        comparison=evaluation["metrics"] and _png(plots.before_and_after(evaluation["metrics"])),
        tables={title: metrics_table(part).to_html(escape=True) for title, part in parts.items() if part},
        items=items,
        curves=metrics and _png(plots.training_curves(metrics)),
        events=_reward_events(metrics),
        findings=audit(run),
        group_count=group_count,
        rollouts=[group.model_dump(exclude=_NOT_SHOWN) | {"prompt": group.question} for group in chosen],
    )
    write_whole(run.path / "report.html", page)
    return run.path / "report.html"
