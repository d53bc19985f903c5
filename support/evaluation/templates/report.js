"use strict";
// Text reaches the page only as text nodes, never as markup.
const PAGE = 10;
const TIERS = ["Format", "Reason\u00ading", "Correct\u00adness", "Concise\u00adness"];
// A number with its sign, separators and unit, or a range. A longer run of digits must wrap to fit a phone.
const NUMBER = /((?<![\d.,])[-+−]?[$€£]?\d(?:[.,:/–-]?\d|e[-+]\d){0,22}(?!\d)%?)/;
const EQUATION = /(\(*\d[\d.,()]{0,40}(?: *[-+−*×÷/^=] *[(−-]*\d[\d.,()]{0,40})+(?<![.,]))/;
const RIGHT_TO_LEFT = /[\u0590-\u08ff]/;
const TAG = /(<\/?[a-z_]{1,20}>)/i;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const everySecond = (parts, wrap, rest = part => part) => parts.map((part, index) => (index % 2 ? wrap : rest)(part));
const whole = number => number.toLocaleString("en");
const fixed = value => (Math.abs(value) < 0.005 ? 0 : value).toFixed(2).replace("-", "−");
const signed = value => (value >= 0.005 ? "+" : "") + fixed(value);
const chip = (words, tone) => make("span", `chip ${tone}`, words);
const note = (...words) => make("span", "note", words);
const bdi = words => make("bdi", "", words);
const preview = words => Object.assign(make("span", "preview", words.slice(0, 300)), {dir: "auto"});

/** Wraps each number under `root` so that no line breaks inside it. Returns `root`. */
function keepNumbersWhole(root) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  for (const node of nodes) {
    if (node.parentElement.closest("svg, script, select, noscript, .number, .preview") || !NUMBER.test(node.data)) continue;
    node.replaceWith(make("span", "", everySecond(node.data.split(NUMBER), number => make("span", "number", number))));
  }
  return root;
}

function shaded(nodes, advantage) {
  const span = Object.assign(make("span", "shade", nodes), {title: `Advantage ${signed(advantage)}`});
  const strength = 10 + 12 * Math.min(Math.abs(advantage), 2);
  span.style.background = `color-mix(in srgb, var(${advantage > 0 ? "--accent" : "--bad"}) ${strength}%, transparent)`;
  return span;
}

/** A text whose every second piece is a false step. Each line takes the direction of its own script. */
function text(pieces, shades = []) {
  const leftToRight = className => part => Object.assign(make("bdi", className, part), {dir: "ltr"});
  // Isolated, a tag does not set its line's direction, and right-to-left words do not reverse an equation.
  const withEquations = part => RIGHT_TO_LEFT.test(part) ? everySecond(part.split(EQUATION), leftToRight("")) : part;
  const lines = [[]];
  pieces.forEach((piece, index) => {
    for (const part of piece.match(/[^\n]*\n|[^\n]+/g) ?? []) {
      const nodes = everySecond(part.split(TAG), leftToRight("tag"), withEquations);
      const marked = index % 2 ? Object.assign(make("mark", "", nodes), {title: "This step is false"}) : nodes;
      lines.at(-1).push(shades[index] ? shaded(marked, shades[index]) : marked);
      if (part.endsWith("\n")) lines.push([]);
    }
  });
  return make("div", "text", lines.map(nodes => Object.assign(make("div", "", nodes), {dir: "auto"})));
}

function answer(title, {pieces, shades, remarks, omitted, final}) {
  const falseSteps = pieces.filter((piece, index) => index % 2 && piece).length;
  const heading = make("div", "line", make("b", "", title), remarks.map(remark => chip(...remark)),
    falseSteps && note(`${falseSteps} false ${falseSteps > 1 ? "steps" : "step"} underlined`));
  return make("div", "answer", heading, final && make("div", "final", note("Answer:"), preview(final)), text(pieces, shades),
    omitted && note(`${whole(omitted)} more characters are in rollouts.jsonl.`));
}

const question = entry => [text([entry.prompt]), entry.key && make("p", "note", "Gold answer: ", bdi(entry.key))];

function scoreTable(scores) {
  const term = ([reason, amount]) => make("span", "extra", amount !== null && [make("b", "", signed(amount)), " "], bdi(reason));
  const rows = scores.map(({reward, tiers, weights, terms}, index) => {
    const figures = make("tr", "", make("th", "", `${index + 1}`), tiers.map(tier => make("td", "", fixed(tier))), make("td", "reward", fixed(reward)));
    // With weights, the first term is the tiers' sum.
    const products = weights?.map((weight, tier) => `${fixed(weight)}\u00a0×\u00a0${fixed(tiers[tier])}`);
    const sum = products && make("span", "sum", `Weight × tier: ${products.join(" + ")} = `, make("b", "", fixed(terms[0][1])));
    const why = Object.assign(make("td", "why", sum, terms.slice(sum ? 1 : 0).map(term)), {colSpan: TIERS.length + 1});
    return make("tbody", "", figures, why.hasChildNodes() && make("tr", "", make("td"), why));
  });
  return make("table", "scores", make("thead", "", make("tr", "", ["#", ...TIERS, "Reward"].map(name => make("th", "", name)))), rows);
}

/** A row that opens. Its body is built on first use, which keeps a page of long texts quick. */
function card(heading, prompt, body) {
  const details = make("details", "card", make("summary", "", make("span", "line", heading), preview(prompt)));
  details.fill = () => {
    if (details.children.length > 1) return;
    details.append(keepNumbersWhole(make("div", "", body())));
    for (const box of details.querySelectorAll(".text")) {
      const mark = box.querySelector("mark");
      if (mark) box.scrollTop = mark.offsetTop - box.clientHeight / 2;
    }
  };
  details.addEventListener("toggle", details.fill);
  return keepNumbersWhole(details);
}

const heldoutCard = entry => card(
  [chip(entry.outcome, entry.outcome), note(bdi(entry.why), entry.domain && [" · ", bdi(entry.domain)])],
  entry.prompt,
  () => [question(entry), entry.orders && make("p", "note", entry.orders),
    make("div", "answers", answer("Base", entry.answers[0]), answer("Trained", entry.answers[1]))],
);

const groupCard = group => card(
  [make("b", "", `Step ${group.step}`),
    group.dropped === null ? group.scores.map(({reward}) => chip(fixed(reward), reward < 0 ? "bad" : "plain")) : [chip("dropped", "bad"), note(bdi(group.dropped))]],
  group.prompt,
  () => [question(group),
    make("p", "note", `Reward version ${group.version || "unknown"} · line ${whole(group.line)} of rollouts.jsonl`),
    group.scores.length && scoreTable(group.scores),
    make("div", "answers", group.answers.map((each, index) =>
      answer(`Completion ${index + 1}` + (group.scores[index] ? `: ${fixed(group.scores[index].reward)}` : ""), each)))],
);

/** Shows a section's entries a page at a time. `show(values, entry)` sets its filters, and returns that entry's card. */
function listing(id, entries, toCard, matches, describe) {
  const section = document.getElementById(id), form = section.querySelector("form");
  const [cards, pager, count] = [".cards", ".pager", ".count"].map(name => section.querySelector(name));
  const [previous, position, next] = pager.children;
  const searchable = entry => entry.lowered ??= [entry.prompt, entry.dropped, ...entry.answers.map(each => each.pieces.join(""))].join("\n").toLowerCase();
  let found, page;

  function turnTo(wanted) {
    const pages = Math.ceil(found.length / PAGE);
    page = wanted;
    cards.replaceChildren(...found.slice(page * PAGE, (page + 1) * PAGE).map(toCard));
    position.textContent = `Page ${page + 1} of ${pages}`;
    [pager.hidden, previous.disabled, next.disabled] = [pages < 2, page === 0, page + 1 >= pages];
  }
  function filter() {
    const values = Object.fromEntries(new FormData(form)), words = values.search.toLowerCase();
    const matching = wanted => entries.filter(entry => matches(entry, wanted) && (!words || searchable(entry).includes(words)));
    found = matching(values);
    count.textContent = describe(found.length, values);
    // Each outcome's count is what choosing it would show.
    const counted = outcome => whole(matching({...values, outcome}).length);
    for (const option of form.elements.outcome?.options ?? []) option.text = option.text.replace(/\(.*/, `(${counted(option.value)})`);
    for (const link of section.querySelectorAll(".tally a")) link.textContent = `${counted(link.dataset.outcome)} ${link.dataset.outcome}`;
    turnTo(0);
  }
  for (const [button, by] of [[previous, -1], [next, 1]]) {
    button.addEventListener("click", () => { turnTo(page + by); count.scrollIntoView({block: "nearest"}); });
  }
  form.addEventListener("input", filter);
  form.addEventListener("change", event => event.target.matches("select") && filter());
  form.addEventListener("submit", event => event.preventDefault());
  filter();

  return (values, entry) => {
    if (!values.outcome) form.reset();
    for (const [name, value] of Object.entries(values)) form.elements[name].value = value;
    filter();
    section.scrollIntoView();
    if (!entry) return null;
    turnTo(Math.floor(found.indexOf(entry) / PAGE));
    return cards.children[found.indexOf(entry) % PAGE];
  };
}

async function unpack() {
  const packed = atob(document.getElementById("data").textContent), bytes = new Uint8Array(packed.length);
  for (let index = 0; index < packed.length; index++) bytes[index] = packed.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function start({heldout, groups, totals}) {
  const showHeldout = listing("held-out", heldout, heldoutCard,
    (entry, values) => ["outcome", "kind", "domain"].every(name => !values[name] || entry[name] === values[name]),
    found => `${whole(found)} of ${whole(heldout.length)} prompts match.`);
  const showGroups = listing("rollouts", groups, groupCard,
    (group, {filter, step}) => group.filters.includes(filter) && group.step >= Number(step),
    (found, {filter, step, search}) => step || search
      ? `${whole(found)} of the groups in this report match.`
      : `${whole(found)} in this report, of ${whole(totals[filter] ?? 0)} in the run.`);

  // A link is #held-out/OUTCOME, #rollouts/FILTER or #rollouts/LINE/COMPLETION.
  function follow() {
    const [section, what, completion] = location.hash.slice(1).split("/");
    const group = groups.find(each => each.line === Number(what));
    if (section === "held-out" && what) showHeldout({outcome: what});
    else if (section === "rollouts" && group) {
      const opened = Object.assign(showGroups({}, group), {open: true});
      opened.fill();
      for (const parts of [".answer", ".scores tbody"]) opened.querySelectorAll(parts)[completion - 1]?.classList.add("cited");
      // On a phone the completions lie one below another, so the card's top may be far from the cited one.
      opened.scrollIntoView();
      opened.querySelector(".answer.cited")?.scrollIntoView({block: "nearest"});
    } else if (section === "rollouts" && what in totals) showGroups({filter: what});
  }
  addEventListener("hashchange", follow);
  // Following the same link again changes no hash.
  addEventListener("click", event => event.target.closest("a")?.hash === location.hash && follow());
  follow();
}

keepNumbersWhole(document.body);
unpack().then(start).catch(error => {
  for (const count of document.querySelectorAll(".count")) count.textContent = `This browser could not unpack the texts (${error}).`;
}).finally(() => { document.body.dataset.ready = performance.now(); });
