"""What a judge's tokens cost. The spending cap is only as right as these."""

from support.errors import UserError
from support.settings import JudgeSettings

# US dollars for a million tokens in and out, on the paid standard tier, as listed for January 2027.
LISTED = {
    "gemini-2.5-flash-lite": (0.10, 0.40),
    "gemini-3.1-flash-lite": (0.25, 1.50),
    "gemini-3.5-flash-lite": (0.30, 2.50),
    "gemini-3.5-flash": (1.50, 9.00),
    "gemini-3.6-flash": (1.50, 7.50),
    "gemini-3.7-flash": (1.50, 7.50),
    "gemini-3.8-flash": (1.50, 7.50),
    "gemini-4-hydrogen": (1.50, 7.50),
    "gemini-helium": (1.50, 7.50),
}


def prices_for(model: str, settings: JudgeSettings, self_hosted: bool = False) -> tuple[float, float]:
    """US dollars for a million tokens in, and out. The settings override the list. Raises UserError if unknown."""
    listed = (0.0, 0.0) if self_hosted else LISTED.get(model, (None, None))
    per_input = listed[0] if settings.judge_input_price is None else settings.judge_input_price
    per_output = listed[1] if settings.judge_output_price is None else settings.judge_output_price
    if per_input is None or per_output is None:
        raise UserError(
            f"The price of {model!r} is not known, so the spending cap could not hold. Check judge_model, or set "
            "judge_input_price and judge_output_price, in dollars for a million tokens (0 if it is free). "
            "For the evaluation's own judge, these names start with eval_."
        )
    return per_input, per_output
