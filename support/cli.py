"""The `show-your-work` command. Each command imports what it needs, so that only some start JAX."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import IO, Annotated, Any, get_args

import typer

from support.errors import Interrupted, UserError
from support.hosts import quieten
from support.records import MAX_GROUP_SIZE, Group, Prompt
from support.sections import JudgeKind
from support.settings import Settings, load_settings

SCORE_BATCH, GYM_SHOWN = 256, 20

app = typer.Typer(
    help="Teach a small model to reason in the open.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Profile = Annotated[str, typer.Option(help="A profile's name, or a YAML file of settings.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting.")]
Out = Annotated[str | None, typer.Option(metavar="DIR", help="The run folder. Default: outputs/PROFILE.")]
JudgeName = Annotated[str | None, typer.Option(help=f"One of {', '.join(get_args(JudgeKind))}.")]
RewardDir = Annotated[str | None, typer.Option(metavar="DIR", help="Holds reward.py, rubric.md and config.yaml.")]
CacheFile = Annotated[Path | None, typer.Option(help="Keep verdicts and spending in this SQLite file.")]
RunDir = Annotated[Path, typer.Argument(help="A run's folder.")]
Step = Annotated[str, typer.Option(metavar="N|best|last", help="A kept checkpoint. Default: the run's eval_step.")]
Columns = Annotated[list[str] | None, typer.Option("--column", metavar="FIELD=NAME", help="Name a field's column.")]


def _say(line: str) -> None:
    print(line, file=sys.stderr)


@contextlib.contextmanager
def _results_alone() -> Iterator[IO[str]]:
    """Standard output. What the user's rules print meanwhile, or a program that they start, goes to standard error."""
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as output:
        os.dup2(2, 1)
        try:
            yield output
        finally:
            sys.stdout.flush()
            os.dup2(output.fileno(), 1)


def _pairs(items: list[str] | None) -> dict[str, Any]:
    for item in items or []:
        if "=" not in item:
            raise UserError(f"{item!r} should be written KEY=VALUE.")
    return {key.strip(): value for key, _, value in (item.partition("=") for item in items or [])}


def _reward_settings(judge: str | None, reward: str | None, sets: list[str] | None) -> Settings:
    given = {name: value for name, value in {"judge": judge, "reward_dir": reward}.items() if value}
    usual = {"reward_profile": "", "judge": "none", "credit": "outcome"}
    return load_settings("laptop", usual | _pairs(sets) | given)


def _run_options(profile: str, sets: list[str] | None, out: str | None) -> tuple[str, dict[str, Any]]:
    overrides = _pairs(sets) | ({"run_dir": out} if out else {})
    return overrides.pop("profile", profile), overrides


@app.command()
def run(
    profile: Profile = "laptop",
    sets: Sets = None,
    out: Out = None,
    only: Annotated[str, typer.Option(metavar="5,6", help="Execute just these notebooks.")] = "1,2,3,4,5,6",
) -> None:
    """Execute notebooks 01 to 06. The same command on the same folder resumes."""
    from support.run.series import SERIES, run_series

    numbers = [each.strip().lstrip("0") for each in only.split(",")]
    if not set(numbers) <= set(map(str, SERIES)):
        raise UserError(f"--only takes notebooks' numbers from 1 to 6, such as 5,6. It was given {only!r}.")
    try:
        run_series(*_run_options(profile, sets, out), list(map(int, numbers)))
    except Interrupted as interrupt:  # Typer would drop the message.
        print(interrupt, file=sys.stderr)
        raise typer.Exit(130) from None


@app.command()
def settings(profile: Profile = "laptop", sets: Sets = None, out: Out = None) -> None:
    """Check the settings that `run` would use, and print them all."""
    from support.run.choices import choose

    options = _run_options(profile, sets, out)
    with contextlib.redirect_stdout(sys.stderr):  # What kagglehub says must not land in the JSON.
        try:
            choices = choose(*options)
        except UserError as error:  # The launcher asks before it has the secrets that a tokenizer may need.
            choices = choose(*options, size=False)
            print(f"The settings could not be suited to prompts_file. {error}")
        for note in choices.unchecked:
            print(note)
    print(choices.settings.model_dump_json(indent=1))


@app.command()
def trial(profile: Profile = "laptop", sets: Sets = None, out: Out = None) -> None:
    """Run every notebook as `run` would, with a few steps, and forecast the time, memory and cost."""
    from support.run.choices import choose
    from support.training.trial import try_out

    table = try_out(choose(*_run_options(profile, sets, out)).settings, _say)
    print("", *(f"{name:<{max(map(len, table))}}  {value}" for name, value in table.items()), sep="\n")


@app.command()
def score(
    file: Path, judge: JudgeName = None, reward: RewardDir = None, cache: CacheFile = None, sets: Sets = None
) -> None:
    """Score the groups in a JSON Lines file, and print one result for each."""
    from support.data.tables import read_records
    from support.reward.setup import local_scorer

    groups = read_records(file, Group)
    with _results_alone() as output:
        scorer = local_scorer(_reward_settings(judge, reward, sets), cache, prompts=groups)
        for start in range(0, len(groups), SCORE_BATCH):  # Python 3.11 has no itertools.batched.
            results = scorer.score(groups[start : start + SCORE_BATCH])
            output.writelines(result.model_dump_json() + "\n" for result in results)
        if failure := scorer.health().check_failure:
            print(f"Your {failure}")


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="Any address but loopback needs REWARD_TOKEN.")] = "127.0.0.1",
    judge: JudgeName = None,
    reward: RewardDir = None,
    cache: CacheFile = None,
    sets: Sets = None,
) -> None:
    """Serve the reward over HTTP. Edits to its files apply from the next request."""
    from support.reward import service, setup

    token = service.token_for(host)
    service.serve(setup.local_scorer(_reward_settings(judge, reward, sets), cache), host, port, token)


@app.command()
def prompts(
    file: Annotated[str, typer.Argument(help="CSV, TSV, xlsx, JSON, JSON Lines, Parquet, hf:OWNER/NAME or gym:TASK.")],
    column: Columns = None,
) -> None:
    """Print a file of prompts as it was understood, or 20 of a Reasoning Gym task."""
    from support.data.mix import own_prompts

    found = own_prompts(file, _pairs(column), GYM_SHOWN)
    for _, prompt in found.rows:
        print(prompt.model_dump_json(exclude_none=True))
    if found.unused_columns:
        print(f"Columns kept only in extra: {', '.join(found.unused_columns)}", file=sys.stderr)
    for note in found.notes:
        print(note, file=sys.stderr)


@app.command()
def teach(
    file: Annotated[str, typer.Argument(help="Prompts, in any form that `prompts` reads.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The JSON Lines file to write.")],
    column: Columns = None,
    judge: Annotated[str | None, typer.Option(help="gemini, the default, or openai.")] = None,
    reward: RewardDir = None,
    cache: Annotated[Path | None, typer.Option(help="Keeps replies and spending. Default: beside --out.")] = None,
    sets: Sets = None,
) -> None:
    """Have the judge's model write tagged solutions for the warm start. Wrong ones are left out."""
    from support.data.mix import own_prompts
    from support.reward import teaching

    chosen = _reward_settings(judge, reward, ["judge=gemini", *(sets or [])])
    found = own_prompts(file, _pairs(column), chosen.prompt_count)
    for note in found.notes:
        _say(note)
    teaching.teach([prompt for _, prompt in found.rows], out, chosen, cache, _say)


@app.command()
def init(folder: Path) -> None:
    """Copy the notebooks and params into a folder. Commands run from there use the copy."""
    from support.run.series import copy_series

    copy_series(folder)
    print(f"Copied notebooks/ and params/ to {folder}.")


@app.command()
def evaluate(
    folder: RunDir,
    step: Step = "",
    prompts: Annotated[str, typer.Option(metavar="FILE", help="All of these, in place of the held-out ones.")] = "",
    samples: Annotated[
        int, typer.Option(min=0, max=MAX_GROUP_SIZE, metavar="K", help="Draw K answers, for pass@k.")
    ] = 0,
    column: Columns = None,
    sets: Sets = None,
) -> None:
    """Compare a checkpoint with the base model, and print JSON. The run's own evaluation is left alone."""
    from support.evaluation import wording
    from support.evaluation.stored_run import evaluate_step
    from support.run.choices import stored_with

    stored = stored_with(folder, _pairs(sets))
    with _results_alone() as output:
        evaluation = evaluate_step(stored, step, prompts, _pairs(column), samples, _say)
        print(json.dumps(evaluation, indent=1), file=output)
    for line in (*wording.caveats(evaluation), f"Evaluated {wording.choice(evaluation)}."):
        _say(line)
    _say(wording.conclusion(evaluation))


@app.command()
def export(
    folder: RunDir,
    step: Step = "",
    merged: Annotated[bool, typer.Option("--merged", help="Also write the whole model.")] = False,
    sets: Sets = None,
) -> None:
    """Write a checkpoint's adapter to the run's export/."""
    from support.evaluation import stored_run
    from support.evaluation.stored_run import load_step
    from support.run.choices import stored_with

    stored = stored_with(folder, _pairs(sets))
    exported = stored_run.export(stored, *load_step(stored, step, _say), merged)
    print(*filter(None, [stored.unfinished(), exported]), sep="\n")


@app.command()
def ask(
    question: str,
    out: Annotated[Path, typer.Option(help="The run folder.")] = Path("outputs/laptop"),
    step: Step = "",
    sets: Sets = None,
) -> None:
    """Put a question to the base model and to the trained one."""
    from support.evaluation.stored_run import answer_with_both, load_step
    from support.run.choices import stored_with

    stored = stored_with(out, _pairs(sets))
    if not question.strip():
        raise UserError("The question is empty.")
    policy, _, adapters = load_step(stored, step, _say)
    if unfinished := stored.unfinished():
        _say(unfinished)
    (item,) = answer_with_both(policy, adapters, [Prompt(prompt=question)], stored.settings)
    for name, completion in (("Base", item.base), ("Trained", item.trained)):
        printable = "".join(each for each in completion.text if each.isprintable() or each in "\n\t")
        print(f"{name}{' (cut off)' * completion.truncated}:\n{printable}\n")


@app.command()
def replay(folder: RunDir, reward: RewardDir = None) -> None:
    """Score a run's rollouts under edited rules, and print the groups whose ranking changes."""
    from support.reward import scoring, setup
    from support.run.folder import RunFolder

    stored = RunFolder.read(folder)
    edited = stored.settings.model_copy(update={"reward_dir": reward} if reward else {})
    total = reordered = dropped = 0
    with _results_alone() as output:
        scorer = setup.local_scorer(edited, stored.judge_cache)
        for group in scoring.replay(stored.rollouts(), scorer):
            total += 1
            reordered += group.reordered
            dropped += bool(group.dropped)
            if group.reordered or group.dropped:
                print(json.dumps(asdict(group)), file=output)
    calls = scorer.judge.usage.calls if scorer.judge else 0
    print(f"{reordered} of {total} groups changed order, {dropped} were dropped; {calls} judge calls.", file=sys.stderr)


@app.command()
def calibrate(
    file: Path,
    steps: Annotated[bool, typer.Option("--steps", help="The file holds labelled steps, not pairs.")] = False,
    limit: Annotated[int, typer.Option(min=0, help="Use a seeded sample of this many rows.")] = 0,
    judge: JudgeName = None,
    reward: RewardDir = None,
    cache: CacheFile = None,
    sets: Sets = None,
) -> None:
    """Measure a judge against labelled pairs, or the step labels against labelled steps."""
    from support.evaluation import grading
    from support.reward.setup import local_scorer

    scorer = local_scorer(_reward_settings(judge, reward, [*(sets or []), "credit=thought"]), cache)
    if steps:
        shares = grading.calibrate_steps(scorer, grading.read_cases(file, grading.LabelledSteps, limit))
    elif scorer.judge:
        pairs = grading.read_cases(file, grading.Preference, limit)
        shares = grading.calibrate_judge(scorer.judge, scorer.rubric, pairs)
    else:
        raise UserError("Name the judge to calibrate with --judge.")
    for name, share in shares.items():
        print(
            f"{name}: "
            + (f"{share.value:.1%} of {share.n} ({share.low:.1%} to {share.high:.1%})" if share.n else "no cases")
        )


def main() -> None:
    quieten()
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app()
    except UserError as error:
        sys.exit(str(error))
    except ModuleNotFoundError as error:
        sys.exit(
            f"This needs {error.name}. show-your-work-reward has `score`, and the extras [service], [gemini] and "
            "[openai] for `serve` and the judges. For the rest, install show-your-work."
        )
