"""Which checkpoint "best" and "last" mean. The best is chosen on the validation prompts, never the held-out ones."""

from support.errors import UserError
from support.records import Look
from support.run.folder import RunFolder


def _ranked(run: RunFolder) -> list[Look]:
    """The looks at checkpoints that are kept, from the best down. Of equals, the later is better."""
    kept = set(run.saved_steps)
    return sorted((look for look in run.looks() if look.step in kept), key=lambda look: (-look.gain, -look.step))


def best_look(run: RunFolder) -> Look | None:
    return next(iter(_ranked(run)), None)


def _best_step(run: RunFolder) -> int:
    """That of the best look. If no later look did worse, the last checkpoint, looked at or not."""
    best = best_look(run)
    return best.step if best and best != run.looks()[-1] else run.saved_steps[-1]


def steps_for(run: RunFolder, wanted: int | str) -> list[int]:
    """The step that a number, "best" or "last" means, and for those two the next in line.

    Raises UserError if that step is not kept, or if training was cut short before it changed the model.
    """
    run.require_checkpoint()
    if wanted not in ("best", "last"):
        if not (str(wanted).isdecimal() and int(wanted) in run.saved_steps):
            kept = ", ".join(map(str, run.saved_steps))
            raise UserError(f"{run.path} has no checkpoint {wanted}. Choose best, last or one of {kept}.")
        return [int(wanted)]
    trained = [step for step in run.saved_steps[::-1] if step or run.settings.starts_trained]
    if not trained and (run.manifest.get("ending") or {}).get("reason") not in ("finished", "time", "spending cap"):
        raise UserError(f"There is no trained model yet. {run.unfinished()}")
    best = [_best_step(run), *(look.step for look in _ranked(run))] if wanted == "best" else []
    return list(dict.fromkeys(best + trained)) or [0]


def standing(run: RunFolder, step: int) -> str:
    """What this step is to the run, in words that follow its number."""
    last, best, count = run.saved_steps[-1], best_look(run), len(run.looks())
    if best and best.step == step and count > 1:
        rank = f"the best of {count} on the validation prompts"
        return f"the last, and {rank}" if step == last else f"{rank} (training went on to step {last})"
    return "the last" if step == last else f"of the {last} that were trained"
