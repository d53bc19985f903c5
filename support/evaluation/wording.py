"""An evaluation in words, so that the notebooks, the command line, the report and the model card say the same."""

from typing import Any

from support.data.mix import FEWEST_HELDOUT

Evaluation = dict[str, Any]
"""As evaluation.json holds it."""
_UNCHECKED = {
    "unsure": "Could not be checked, so not counted as correct",
    "correct_unchecked": "Correct, with work that code cannot check",
}


def conclusion(evaluation: Evaluation) -> str:
    """Whether training helped, by how much and how surely, and how much of that is GRPO's."""
    if evaluation.get("worse_than_its_start"):
        return "Training made the model worse: no validation was as good as the untrained model, so that was kept."
    correct, preferred = (evaluation["metrics"].get(name) for name in ("correct", "win_rate"))
    fair = evaluation["metrics"].get("length_controlled_win_rate")
    measured = [found for found in (correct, fair or preferred) if found]
    if not measured:
        return "Whether training helped is not known, as no answer could be scored."
    clauses = []
    if correct:
        clauses.append(
            f"correct answers went {_from_to(correct)} on {correct['n']} {_prompts(evaluation)} ({_interval(correct)})"
        )
    if preferred:
        clauses.append(
            f"the judge gave the trained model {preferred['trained']:.1%} of its votes on {preferred['n']} "
            f"open-ended prompts (95% interval: {_of_votes(preferred)}, where 50% is no change)"
        )
    if fair:
        clauses[-1] += f", or {fair['trained']:.1%} at equal length ({_of_votes(fair)})"
    verdict = _verdict(measured)
    if preferred and _is_clear(preferred) and not any(map(_is_clear, measured)):
        verdict = "The judge tells the models apart, but length may be why"
    return f"{verdict}: {', and '.join(clauses)}.{_shares_of_the_gain(evaluation)}"


def choice(evaluation: Evaluation) -> str:
    """Which step was evaluated, and why."""
    why = evaluation.get("chosen")
    return f"step {evaluation['step']}" + (f", {why}" if why else "")


def headline(evaluation: Evaluation) -> str:
    """The main results and what to beware of, a line each."""
    metrics = evaluation["metrics"]
    labelled = {
        "Correct": metrics.get("correct"),
        "Correct, from where GRPO started": evaluation["since_warm_start"].get("correct"),
        "Preferred by the judge": metrics.get("win_rate"),
        "Preferred at equal length": metrics.get("length_controlled_win_rate"),
        "Correct, with work shown to be sound": metrics.get("correct_and_sound"),
        "Well formed": metrics.get("well_formed"),
    }
    lines = [
        f"{label}: {_from_to(found)} on {found['n']} held-out prompts ({_interval(found)})"
        for label, found in labelled.items()
        if found
    ]
    return "\n".join(filter(None, [*lines, baselines(evaluation), *caveats(evaluation)]))


def baselines(evaluation: Evaluation) -> str:
    """What would be correct without reading the questions. Empty without gold answers."""
    found = evaluation.get("baselines")
    if not found:
        return ""
    always = f"always answering {found['commonest_answer']!r}, the commonest answer in training"
    return f"Baselines: {found['chance']:.1%} correct by chance, and {found['commonest']:.1%} by {always}"


def faithfulness(evaluation: Evaluation) -> list[str]:
    """For each probe that could be made, how often each model's answer moved."""
    lines = []
    for probe, models in evaluation.get("faithfulness", {}).items():
        shares = [
            f"{model} {each['value']:.0%} of {each['n']} (95% interval: {each['low']:.0%} to {each['high']:.0%})"
            for model, each in models.items()
            if each["n"]
        ]
        if shares:
            lines.append(f"With {probe}, the answer moved: {', '.join(shares)}")
    return lines


def caveats(evaluation: Evaluation) -> list[str]:
    """What limits the results, a sentence each."""
    metrics, lines = evaluation["metrics"], []
    for name, label in _UNCHECKED.items():
        if (found := metrics.get(name)) and found["base"] + found["trained"]:
            lines.append(f"{label}: {_from_to(found)}")
    count = metrics.get("well_formed", {}).get("n", 0)
    if 0 < count < FEWEST_HELDOUT:
        lines.append(f"Warning: {count} {_prompts(evaluation)} are too few to measure any but a large gain.")
    if "win_rate" in metrics and evaluation.get("judge_also_trained"):
        lines.append("The judge that votes also trained the model, which flatters it. Set eval_judge_model to another.")
    lines += [f"Unscored: {count} ({reason})" for reason, count in evaluation["unscored"].items()]
    return [*lines, *filter(None, [evaluation.get("unfinished")])]


def _shares_of_the_gain(evaluation: Evaluation) -> str:
    """A further sentence, if GRPO did not start from the base model."""
    whole, since = evaluation["metrics"].get("correct"), (evaluation.get("since_warm_start") or {}).get("correct")
    if not (whole and since and whole["n"] == since["n"]):
        return ""
    before, by_grpo = 100 * (since["base"] - whole["base"]), 100 * (since["trained"] - since["base"])
    start = "the warm start" if evaluation.get("warm_start_steps") else "the adapters that it started from"
    return f" Of that change, {before:+.1f} points came from {start}, and {by_grpo:+.1f} from GRPO."


def _verdict(measured: list[dict[str, Any]]) -> str:
    better, worse = any(each["low"] > 0 for each in measured), any(each["high"] < 0 for each in measured)
    if better and worse:
        return "Training made the model better in one way and worse in another"
    if worse:
        return "Training made the model worse"
    if better:
        return "Training helped"
    if sum((each["trained"] - each["base"]) * each["n"] for each in measured) < 0:
        return "Training may have made the model worse, though the change could be chance"
    return "Training made no clear difference"


def _is_clear(found: dict[str, Any]) -> bool:
    return found["low"] > 0 or found["high"] < 0


def _of_votes(found: dict[str, Any]) -> str:
    # The change from one model's share of the votes to the other's is twice the share's distance from a half.
    return f"{(1 + found['low']) / 2:.1%} to {(1 + found['high']) / 2:.1%}"


def _from_to(found: dict[str, Any]) -> str:
    return f"from {found['base']:.1%} to {found['trained']:.1%}"


def _interval(found: dict[str, Any]) -> str:
    return f"95% interval of the change: {100 * found['low']:+.1f} to {100 * found['high']:+.1f} points"


def _prompts(evaluation: Evaluation) -> str:
    return f"prompts of {file}" if (file := evaluation.get("prompts")) else "held-out prompts"
