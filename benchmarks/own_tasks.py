"""`make own-tasks`: write three tasks that are not arithmetic, as the files that a user would bring.

docs/own-task.md has the commands that train on them, and the results.
"""

import random
import shutil
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from support.settings import shipped_folder

FOLDER = Path("outputs/own-tasks")
ROWS = 600
Row = dict[str, str]

PEOPLE = ["Amara", "Boris", "Chen", "Dalia", "Emil", "Farah", "Goran", "Hugo", "Ines", "Jonas", "Keiko", "Luis"]
CITIES = ["Oslo", "Lima", "Cairo", "Perth", "Turin", "Dakar", "Quito", "Hanoi", "Porto", "Leeds", "Osaka", "Tunis"]
CITIES += ["Bern", "Accra", "Delhi", "Sofia", "Miami", "Seoul", "Lyon", "Riga", "Boston", "Naples", "Dublin", "Kyoto"]
GOODS = ["kettle", "printer", "lamp", "router", "blender", "camera", "heater", "speaker", "monitor", "toaster"]
OPENINGS = ["", "Hello. ", "Good morning. ", "This is my second message. ", "I have been a customer for years. "]
CLOSINGS = ["", " Please help.", " Thanks.", " What should I do?", " This is urgent.", " Who can I talk to?"]
COMPLAINTS = {
    "billing": [
        "I was charged twice for the {good}.",
        "The invoice for my {good} shows the wrong tax.",
        "I sent the {good} back and my money has not been returned.",
        "My discount was not taken off the price of the {good}.",
        "There is a fee on my statement that I never agreed to.",
        "I need a receipt for the {good}.",
        "My card was declined, yet the amount left my bank.",
        "The monthly instalment for the {good} has gone up.",
    ],
    "shipping": [
        "My {good} has still not arrived.",
        "The courier left the {good} at the wrong house.",
        "Tracking has shown my {good} in {city} for a week.",
        "Can the {good} be delivered to {city} instead?",
        "Only one of my two boxes came.",
        "Customs is holding my {good}.",
        "Nobody was home when the driver called.",
        "When will my {good} leave the warehouse?",
    ],
    "repairs": [
        "The {good} will not turn on.",
        "My {good} makes a grinding noise.",
        "Smoke came out of the {good} yesterday.",
        "A button fell off my {good}.",
        "The {good} gets very hot and then stops.",
        "The cable of my {good} is frayed.",
        "It worked for a month, and now it only blinks red.",
        "I dropped the {good} and the case cracked.",
    ],
    "accounts": [
        "I forgot my password, so I cannot review my {good}.",
        "I am locked out of your website.",
        "Please change the email address on my profile.",
        "Somebody in {city} has signed in as me.",
        "I want all my personal data deleted.",
        "The verification code never reaches my phone.",
        "I registered twice by mistake when buying the {good}.",
        "My user name is spelt wrongly.",
    ],
}
JOURNEYS = [
    "{person} flies from {start} to {end}, changing in {via}.",
    "{person} is going to {end} from {start}, by way of {via}.",
    "After leaving {start}, {person} stops in {via} and ends the trip in {end}.",
    "{person} has a ticket to {end}. It starts in {start} and passes through {via}.",
    "Starting in {start}, {person} travels to {end} with a stop in {via}.",
]
LEGS = {
    "start": "Where does the trip begin?",
    "via": "Where is the stop on the way?",
    "end": "Where does the trip finish?",
}
KINDS = {
    "an animal": ["horse", "otter", "rabbit", "tiger", "camel", "goat", "whale", "fox", "sheep", "monkey"],
    "a fruit": ["apple", "mango", "pear", "cherry", "banana", "grape", "melon", "peach", "lemon", "plum"],
    "a tool": ["hammer", "drill", "wrench", "chisel", "shovel", "pliers", "axe", "rake", "screwdriver", "spade"],
    "a vehicle": ["truck", "bus", "tractor", "bicycle", "taxi", "van", "train", "scooter", "tram", "car"],
    "a piece of clothing": ["shirt", "scarf", "jacket", "sock", "dress", "glove", "hat", "coat", "skirt", "sweater"],
}
CHECK = """

def check(prompt, answer):
    return answer.strip(" .").lower() in prompt.extra["allowed"].split()
"""
"""What `kinds` adds to reward.py."""


def ticket(draw: random.Random) -> Row:
    """A label: which of four teams gets a support ticket. The question does not name them."""
    team = draw.choice(list(COMPLAINTS))
    complaint = draw.choice(COMPLAINTS[team]).format(good=draw.choice(GOODS), city=draw.choice(CITIES))
    text = f"{draw.choice(OPENINGS)}{complaint}{draw.choice(CLOSINGS)}"
    return {"question": f"Which team should get this ticket?\n{text}", "answer": team}


def journey(draw: random.Random) -> Row:
    """Extraction: one of the three cities of a journey."""
    cities = dict(zip(LEGS, draw.sample(CITIES, len(LEGS)), strict=True))
    leg = draw.choice(list(LEGS))
    story = draw.choice(JOURNEYS).format(person=draw.choice(PEOPLE), **cities)
    return {"question": f"{story} {LEGS[leg]}", "answer": cities[leg]}


def kind(draw: random.Random) -> Row:
    """For a `check`: either of the two words of one kind, among eight. The gold answer is only one of them."""
    words = {name: draw.sample(KINDS[name], 2) for name in draw.sample(list(KINDS), 4)}
    wanted = draw.choice(list(words))
    listed = draw.sample([word for pair in words.values() for word in pair], 8)
    question = f"Words: {', '.join(listed)}.\nName one that is {wanted}."
    return {"question": question, "answer": words[wanted][0], "allowed": " ".join(words[wanted])}


def distinct_rows(make_row: Callable[[random.Random], Row]) -> list[Row]:
    """ROWS of them with different questions, the same on every call."""
    draw, rows = random.Random(0), dict[str, Row]()
    while len(rows) < ROWS:
        row = make_row(draw)
        rows[row["question"]] = row
    return list(rows.values())


def main() -> None:
    rules = FOLDER / "kinds-reward"
    shutil.copytree(shipped_folder() / "params/reward", rules, dirs_exist_ok=True)
    with (rules / "reward.py").open("a", encoding="utf-8") as file:
        file.write(CHECK)
    for name, make_row in (("tickets", ticket), ("journeys", journey), ("kinds", kind)):
        pd.DataFrame(distinct_rows(make_row)).to_csv(FOLDER / f"{name}.csv", index=False)
    print(f"Wrote three tasks to {FOLDER}.")


if __name__ == "__main__":
    main()
