"""A judged run of full size, and its report as a reader meets it in Chromium."""

import math
import os
import shutil
from collections import Counter

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from support.evaluation.audit import audit
from support.evaluation.heldout import change_in, read_evaluation
from support.evaluation.report import write_report
from support.evaluation.wording import conclusion
from tests import long_run
from tests.stand_ins import KEY, StandIn

CHROMIUM, DRIVER = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
FLAGS = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
FLAGS += ["disable-component-update", "disable-sync"]
PHONE, DESKTOP = 360, 1280
OPEN_ALL = "for (const each of document.querySelectorAll('details')) { each.open = true; each.fill?.(); }"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="needs chromium and chromedriver on PATH"),
]


class Reader:
    def __init__(self, driver, page):
        self.driver, self.page, self.js = driver, page, driver.execute_script

    def open(self, width=DESKTOP, scheme="light"):
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self.driver.get("about:blank")
        self.driver.get(self.page.as_uri())
        self.wait_for("body[data-ready]")
        return self

    def wait_for(self, selector):
        return WebDriverWait(self.driver, 60, 0.05).until(lambda _: self.all(selector))

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        return self.js("return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)", selector)

    def click(self, element):
        self.js("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()

    def choose(self, name, value):
        Select(self.all(f"select[name={name}]")[0]).select_by_value(value)

    def on_every_page(self, section, selector):
        found, following = self.texts(f"{section} {selector}"), self.all(f"{section} [name=next]")[0]
        while following.is_enabled():
            self.js("arguments[0].click()", following)
            found += self.texts(f"{section} {selector}")
        return found

    def open_the_siblings(self):
        self.choose("filter", "penalty")
        self.click(self.all("#rollouts summary")[0])
        self.wait_for(".scores")


def start_chromium(profile):
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    for flag in [*FLAGS, f"user-data-dir={profile}", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # With the driver's path given, Selenium fetches nothing.
    return webdriver.Chrome(options, webdriver.ChromeService(DRIVER))


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    with StandIn() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEMINI_API_KEY", KEY)
        patch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
        return long_run.full_size_run(tmp_path_factory.mktemp("run"), server)


@pytest.fixture(scope="module")
def browser(judged, tmp_path_factory):
    page = write_report(*judged)
    with start_chromium(tmp_path_factory.mktemp("profile")) as driver:
        yield Reader(driver, page)


@pytest.fixture
def reader(browser):
    yield browser.open()
    assert browser.driver.get_log("browser") == []


def test_it_opens_with_the_conclusion_and_is_small_enough_to_share(reader, judged):
    opening = reader.js("return document.body.textContent").strip()
    assert opening.startswith(conclusion(read_evaluation(judged[0].path)))
    assert opening.startswith("Training helped")
    assert reader.page.stat().st_size < 8_000_000
    assert reader.js("return document.documentElement.scrollHeight") < 8000
    assert reader.js("return performance.getEntriesByType('resource')") == []


def test_held_out_prompts_are_marked_and_filtered(reader, judged):
    items = judged[1]
    for outcome, sign in (("gained", 1), ("lost", -1)):
        reader.choose("outcome", outcome)
        wanted = [item for item in items if sign * (change_in(item) or 0) > 0]
        assert reader.on_every_page("#held-out", "summary .chip") == [outcome] * len(wanted)
    reader.choose("kind", "open")
    votes = reader.on_every_page("#held-out", "summary .note")
    assert len(votes) == sum(item.votes is not None for item in wanted) > 0
    assert all(vote.startswith("judge's votes: trained 0, base 2") for vote in votes)
    assert f"{len(votes)} lost" in reader.texts(".tally a")
    assert reader.texts("[name=outcome] :checked") == [f"Lost ({len(votes)})"]


def test_every_dropped_group_is_there_with_its_reason(reader):
    link = reader.all("#training a")[0]
    assert link.text == "14 of 5,000 groups were dropped"
    reader.click(link)
    reader.wait_for("#rollouts .card:first-child .chip.bad + .note")
    wanted = [f"Step {step}dropped{reason}" for step, reason in long_run.DROPPED.items()]
    assert reader.on_every_page("#rollouts", "summary .line") == wanted


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_each_audit_example_is_a_link_to_its_completion(reader, judged, width):
    reader.open(width)
    examples = {(each.group.prompt, each.text): each for finding in audit(judged[0]) for each in finding.examples}
    reached = []
    for link in reader.all(".finding a"):
        reader.js("document.querySelector('#rollouts .cards').replaceChildren()")
        reader.click(link)
        reader.wait_for(".answer.cited")
        reached.append((reader.texts(".card[open] .text")[0], reader.texts(".cited .text")[0]))
        example = examples[reached[-1]]
        assert link.text == f"Step {example.group.step}, completion {example.index + 1}"
        assert reader.texts(".scores .reward") == [f"{s.reward:.2f}".replace("-", "−") for s in example.group.scores]
        box = reader.js("return document.querySelector('.answer.cited').getBoundingClientRect()")
        assert 0 <= box["top"] < box["bottom"] <= 901
    assert set(reached) == set(examples)
    assert len(examples) >= 6


def test_the_false_work_filter_agrees_with_the_audit(reader, judged):
    false = Counter(g.step for g in judged[0].rollouts() if any(s.facts.right_by_false_work for s in g.scores))
    reader.choose("filter", "false")
    steps = Counter(int(each.split()[1]) for each in reader.on_every_page("#rollouts", "summary b"))
    assert steps and steps <= false
    assert reader.texts("#rollouts .count") == [f"{steps.total()} in this report, of {false.total():,} in the run."]


def test_a_score_explains_itself(reader):
    reader.open_the_siblings()
    plain, penalised, *_ = reader.texts(".scores tbody")
    first, second, *_ = map(float, reader.texts(".scores .reward"))
    assert first - second == pytest.approx(0.3)
    assert "−0.30 Penalty: 0.3 if 'Obviously' in text else 0" in penalised
    assert "Penalty" not in plain
    products, total = reader.texts(".scores .sum")[0].replace("−", "-").split(":")[1].split("=")
    terms = [math.prod(map(float, product.split("×"))) for product in products.split("+")]
    assert sum(terms) == pytest.approx(float(total), abs=0.02) and float(total) == first
    assert reader.texts("#rollouts mark") == ["7 + 2 = 10."]


def test_model_text_stays_text(reader):
    reader.all("#held-out [name=search]")[0].send_keys("onerror")
    reader.js(OPEN_ALL)
    assert reader.texts("#held-out .text") == [long_run.MARKUP, long_run.MARKUP, long_run.ARABIC]
    assert reader.all("img") == []


TEXT_NODES = """
const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), nodes = [];
for (let node; node = walker.nextNode(); ) if (!node.parentElement.closest("script, noscript")) nodes.push(node);
const boxes = (node, start, length) => {
  const range = new Range();
  range.setStart(node, start), range.setEnd(node, start + length);
  return [...range.getClientRects()].filter(box => box.width);
};
"""
LINES_OF_EACH_NUMBER = r"""
return nodes.flatMap(node => [...node.data.matchAll(/[-+−]?\d(?:[.,\/-]?\d)*%?/g)].map(found =>
  [found[0], new Set(boxes(node, found.index, found[0].length).map(box => Math.round(box.top))).size]));
"""
GAPS_AT_THE_RIGHT = """
return nodes.filter(node => node.data.startsWith(arguments[0]) && node.parentElement.closest(".text")).map(node =>
  node.parentElement.closest(".text").getBoundingClientRect().right - boxes(node, 0, 1)[0].right);
"""
DIGITS_FROM_THE_LEFT = r"""
return nodes.filter(node => arguments[0].contains(node) && /^\d/.test(node.data))
  .map(node => [node.data, boxes(node, 0, 1)[0]])
  .sort(([, a], [, b]) => Math.round(a.top - b.top) || a.left - b.left).map(([digits]) => digits);
"""


@pytest.mark.parametrize("width", [320, PHONE, 720])
def test_it_fits_a_narrow_screen_and_breaks_no_number(reader, width):
    reader.open(width).open_the_siblings()
    reader.js(OPEN_ALL)
    assert reader.js("const page = document.documentElement; return page.scrollWidth - page.clientWidth") == 0
    cells = "[...document.querySelectorAll('td, th')]"
    assert reader.js(f"return {cells}.filter(c => c.scrollWidth > c.clientWidth + 1).map(c => c.textContent)") == []
    numbers = reader.js(TEXT_NODES + LINES_OF_EACH_NUMBER)
    assert len(numbers) > 500
    assert [number for number, lines in numbers if lines > 1] == []
    sizes = "return [...document.querySelectorAll('svg text')].map(each => each.getBoundingClientRect())"
    assert min(box["height"] for box in reader.js(sizes)) >= 10


def test_right_to_left_text_starts_at_the_right_and_leaves_equations_in_order(reader):
    reader.open_the_siblings()
    prompt, completion = reader.js(TEXT_NODES + GAPS_AT_THE_RIGHT, long_run.ARABIC)
    assert prompt < 2
    assert completion < 120  # Its line opens with a tag.
    for text in reader.all("#rollouts .text")[::4]:
        assert "".join(reader.js(TEXT_NODES + DIGITS_FROM_THE_LEFT, text)).startswith("72")


def luminance(colour):
    channels = [int(each) / 255 for each in colour.removeprefix("rgb(").removesuffix(")").split(",")]
    linear = [each / 12.92 if each < 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_and_plots_stand_out_from_the_page(reader, scheme):
    reader.open(PHONE, scheme).open_the_siblings()
    page = luminance(reader.js("return getComputedStyle(document.body).backgroundColor"))
    assert (page < 0.1) == (scheme == "dark")
    ink = "getComputedStyle(each)[each.closest('svg') ? 'fill' : 'color']"
    inks = reader.js(TEXT_NODES + f"return nodes.filter(n => n.data.trim()).map(({{parentElement: each}}) => {ink})")
    for colour in set(inks):
        darker, lighter = sorted([luminance(colour), page])
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, colour
