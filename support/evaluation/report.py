"""report.html: one page for a run, which needs no other file and no network."""

import base64
import gzip
import io
import itertools
import json
import re
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.figure import Figure

from support.evaluation import plots, wording
from support.evaluation.audit import audit, summary
from support.evaluation.excerpts import FILTERS, excerpt_of, heldout_entry
from support.evaluation.heldout import Item, read_evaluation
from support.evaluation.views import templates
from support.run.folder import RunFolder
from support.run.storage import write_whole
from support.training.metrics import tied_judge

SLICES = {"by_domain": "By domain", "by_difficulty": "By difficulty", "by_operation": "By operation"}
_THEME = {"#000000": "muted", plots.BASE: "muted", plots.TRAINED: "accent", plots.FAULT: "bad", plots.CHOSEN: "good"}


def _svg(figure: Figure) -> Markup:
    """The figure as an inline element, in the page's own font and colours."""
    image = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(
            image, format="svg", transparent=True, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    svg = "<svg" + image.getvalue().partition("<svg")[2]
    svg = re.sub(r'(?<=<g) id="[^"]*"|font-family:[^;"]*;?|<style.*?</style>', "", svg)
    return Markup(re.sub("|".join(_THEME), lambda colour: f"var(--{_THEME[colour[0]]})", svg))


def _packed(data: Any) -> str:
    """JSON, gzipped, in base 64: about a third of the size, and nothing in it can end its element."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(errors="replace"), compresslevel=6, mtime=0)).decode()


def _signed(value: float) -> str:
    return f"{value:+.1f}".replace("-", "−") if round(value, 1) else "0.0"


def _rows(metrics: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A table's row for each metric. `bar` places a share's low end, change and high end from 0 to 100."""
    shares = {name: found for name, found in metrics.items() if plots.is_share(name, found)}
    reach = 1.08 * max([0.01, *(abs(found.get(end) or 0) for found in shares.values() for end in ("low", "high"))])
    rows = []
    for name, found in plots.worth_showing(metrics).items():
        scale, unit = (100, "%") if name in shares else (1, "")
        low, change, high = found.get("low"), found["trained"] - found["base"], found.get("high")
        row = {model: f"{scale * found[model]:.1f}{unit}" for model in ("base", "trained")}
        rows.append(row | {"label": plots.metric_label(name), "n": found["n"], "change": _signed(scale * change)})
        if low is not None and high is not None:
            rows[-1] |= {"interval": f"{_signed(scale * low)} to {_signed(scale * high)}", "clear": low * high > 0}
            rows[-1]["bar"] = name in shares and [round(50 + 50 * each / reach, 1) for each in (low, change, high)]
    return rows


def _reward_events(metrics: list[dict[str, Any]]) -> list[tuple[int, str, str | None]]:
    """Each step from which the reward's version, or the reason that an edit was refused, is another."""
    spells = itertools.groupby(metrics, lambda row: (row.get("reward_version", ""), row.get("reward_error")))
    return [(next(rows)["step"], version, error) for (version, error), rows in spells]


def write_report(run: RunFolder, items: Sequence[Item]) -> Path:
    """Write report.html from the run's logs, its stored evaluation and these graded items. Returns its path."""
    evaluation, metrics, manifest, looks = read_evaluation(run.path), run.metrics(), run.manifest, run.looks()
    findings = audit(run)
    excerpt = excerpt_of(run, [example for finding in findings for example in finding.examples])
    heldout = [heldout_entry(item) for item in items]
    slices = {title: evaluation.get(name) or {} for name, title in SLICES.items()}
    page = templates.get_template("report.html").render(
        name=run.path.absolute().name,
        nonce=secrets.token_hex(16),
        conclusion=wording.conclusion(evaluation),
        choice=wording.choice(evaluation),
        caveats=[*wording.caveats(evaluation), *filter(None, [tied_judge(metrics)])],
        judge=evaluation.get("judge"),
        ending=(manifest.get("ending") or {}).get("message", ""),
        settings=manifest["settings"],
        earlier_settings=manifest.get("earlier_settings", []),
        results=_rows(evaluation["metrics"]),
        since_warm_start=_rows(evaluation.get("since_warm_start") or {}),
        slices={title: {name: _rows(part) for name, part in parts.items()} for title, parts in slices.items() if parts},
        outcomes=Counter(entry["outcome"] for entry in heldout),
        domains=sorted({entry["domain"] for entry in heldout} - {None}),
        validation=looks and _svg(plots.validation_curve(looks, evaluation["step"])),
        curves={title: _svg(figure) for title, figure in plots.separate_curves(metrics).items()},
        window=plots.mean_window(len(metrics)),
        events=_reward_events(metrics),
        skipped_updates=round(sum(row.get("non_finite", 0) for row in metrics)),
        outage_seconds=sum(row.get("outage_seconds", 0) for row in metrics),
        audit_summary=summary(run, findings),
        findings=findings,
        excerpt=excerpt,
        filters={name: label for name, (label, _) in FILTERS.items()},
        data=_packed({"heldout": heldout, "groups": excerpt.groups, "totals": excerpt.totals}),
    )
    write_whole(run.path / "report.html", page)
    return run.path / "report.html"
