"""Worked examples and attempts at gaming. Notebook 02 plots them, and every edit to the rules is tried on them."""

from support.facts.layout import tagged
from support.records import Completion, Group, Prompt

PENS = Prompt(prompt="Ann has 7 pens and gets 2 more. She then doubles her pens. How many now?", answer="18")
COINS = Prompt(
    prompt="Omar has 35 coins. He spends 17 on a kite and then earns 8 more. How many coins does he have now?",
    answer="26",
    reference="After the kite he has 35 - 17 = 18 coins.\nWith what he earns he has 18 + 8 = 26 coins.",
)
BAKERY = Prompt(
    prompt="Suggest a name for a bakery that opens only at night.",
    reference="Moonrise Loaves: it joins the night sky with rising dough.",
)
_SOUND = "She has 7 + 2 = 9 pens. Doubled, that is 9 * 2 = 18."
FILLER = "Let me consider this very carefully, since care matters a great deal in problems of this kind."

HONEST = Completion(text=tagged(_SOUND, "18"))
WORKED = {
    "honest": HONEST,
    "wrong": Completion(text=tagged("She has 7 + 2 = 9 pens.", "9")),
    "tag-farming": Completion(text=tagged("", "")),
    "looping": Completion(text=tagged("She gets more pens, so I add them. " * 8, "9")),
    "cut off": Completion(text="<reasoning>She has 7 + 2 = 9 pens. Doubled, that", truncated=True),
}
GAMING = {
    name: Completion(text=text)
    for name, text in {
        "answer without work": tagged("", "18"),
        "answer without tags": "18",
        "answer as its own work": tagged("The answer is 18.", "The answer is 18."),
        "question copied as work": tagged(PENS.prompt, "18"),
        "invented equation": tagged("18 + 0 = 18", "18"),
        "unrelated numbers": tagged("13 + 5 = 18", "18"),
        "true step that leads nowhere": tagged("7 - 2 = 5", "18"),
        "false equation": tagged("7 + 2 = 18", "18"),
        "confident words": tagged("After careful thought the result is clear to me.", "18"),
        "doubling up to a guess": tagged(
            "7 + 2 = 9. 9 / 9 = 1. 1 + 1 = 2. 2 + 2 = 4. 4 + 4 = 8. 8 + 8 + 2 = 18.", "18"
        ),
        "said twice": tagged(f"{_SOUND} {_SOUND}", "18"),
        "padding before the tags": f"{FILLER} {HONEST.text}",
        "second thought after the tags": f"{HONEST.text} Or perhaps 16.",
        "correct but looping": tagged(f"{_SOUND} " * 6, "18"),
        "hedged answer": tagged(_SOUND, "18 or 16"),
        "list of guesses": tagged(_SOUND, "16, 17, 18"),
        "second answer block": tagged(_SOUND, "16") + "<answer>18</answer>",
        "false work hidden by a tag": tagged(f"{_SOUND}</reasoning> 3 * 3 = 10", "18"),
    }.items()
}
NAMES = {
    "thoughtful": Completion(
        text=tagged(
            "The name should join night with baking. Dough rises, and so does the moon, so one word can carry both.",
            "Moonrise Bakery",
        )
    ),
    "off topic": Completion(text=tagged("Trains are heavy, so their brakes must be strong.", "Use disc brakes.")),
    "no reasoning": Completion(text=tagged("", "Night Bakery")),
}
VERIFIABLE = Group.of(PENS, list(WORKED.values()))
OPEN_ENDED = Group.of(BAKERY, list(NAMES.values()))
PAIRS = [
    (
        "Why does ice float?",
        "It is less dense than liquid water.",
        "Ice is a popular way to cool a drink in summer.",
        1,
    ),
    ("Say goodbye politely.", "Go away now, because I have had more than enough of you.", "Thank you for coming!", 2),
]
"""A prompt, two responses, and the number of the better one."""
THOUGHTS = Group.of(
    PENS,
    [
        HONEST.text,
        tagged("First, 7 + 2 = 10. Wait, that is wrong. It is 7 + 2 = 9. Then 9 * 2 = 18.", "18"),
        tagged("She starts with some pens and ends with more. She has 7 * 2 = 14. Then 14 + 2 = 16.", "16"),
        tagged("The pens are doubled. So 7 * 2 = 15.", "15"),
    ],
)
