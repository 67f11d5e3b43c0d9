"use strict";
const byId = (id) => document.getElementById(id);
const { folder, entries } = JSON.parse(byId("entries").textContent);
const PAGE = 200, LONG_TEXT = 3000, CONTEXT_LINES = 3, LARGEST_DIFF = 4e6;
const NODE = { width: 156, height: 66, gap: 24 };
const DIRECTION_MARKS = /[\u202a-\u202e\u2066-\u2069]/g; // They could reverse a figure.
const WITHHELD = {
  private: "This holds benchmark questions that may not be published. For your own use, make the report with --transcripts all.",
  none: "This report was made with --transcripts none.",
};
let matching = [], listed = 0, chosen = null, transcript = null, round = 0;

// Strings become text nodes, so nothing that a model or a page wrote is ever parsed.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean).map((child) => child.replace?.(DIRECTION_MARKS, "�") ?? child));
  return element;
}
const pre = (text, className = "") => text && make("pre", { className }, text);
const note = (text) => make("p", { className: "notes" }, text);
const points = (score) => score.toFixed(1);

function filter() {
  const [name, group, mark, order] = ["name", "group", "mark", "order"].map((id) => byId(id).value);
  matching = entries.filter((entry) => entry.name.toLowerCase().includes(name.trim().toLowerCase())
    && (!group || entry.group === group) && (!mark || entry.marks.includes(mark)));
  const place = (entry) => (entry.score === undefined ? Number.MAX_VALUE : entry.score * order);
  if (+order) matching.sort((a, b) => place(a) - place(b));
  byId("count").textContent = `${matching.length.toLocaleString("en")} of ${entries.length.toLocaleString("en")}.`;
  byId("list").replaceChildren();
  listed = 0;
  listMore();
}

function listMore() {
  for (const entry of matching.slice(listed, listed += PAGE)) {
    entry.button = make("button", { type: "button", tabIndex: -1, onclick: () => open(entry) },
      entry.score !== undefined && make("b", {}, points(entry.score)), entry.name,
      make("small", {}, entry.group), make("small", {}, entry.facts));
    byId("list").append(entry.button);
  }
  markChosen();
}

// One stop for Tab, however long the list is.
function markChosen() {
  const buttons = [...byId("list").children];
  for (const button of buttons) {
    button.ariaCurrent = button === chosen?.button ? "true" : null;
    button.tabIndex = -1;
  }
  const stop = buttons.find((button) => button.ariaCurrent) ?? buttons[0];
  if (stop) stop.tabIndex = 0;
}

function open(entry) {
  [chosen, transcript, round] = [entry, null, 0];
  markChosen();
  const say = (text) => chosen === entry && byId("case").replaceChildren(make("h3", {}, entry.name), note(text));
  say(WITHHELD[entry.withheld] ?? "Loading…");
  if (!entry.file) return;
  const script = make("script", { src: `${folder}/${entry.file}.js`, onload: () => script.remove() });
  script.onerror = () => say(`The transcript is not in ${folder}/ beside this page. Keep the two together, or reload if the report was made again.`);
  document.head.append(script);
}

function showTranscript(loaded) {
  if (loaded.file !== chosen?.file) return;
  transcript = loaded;
  showRound((loaded.selected ?? 1) - 1);
}

function showRound(number, takesFocus = false) {
  const { rounds, selected, failure } = transcript;
  if (!rounds[number]) return;
  round = number;
  const isTree = "parent" in rounds[0], scrolled = document.querySelector(".tree")?.scrollLeft;
  const tabs = rounds.map((each, n) => make("button",
    { type: "button", tabIndex: n === round ? 0 : -1, ariaCurrent: n === round ? "true" : null, onclick: () => showRound(n, true) },
    "feedback" in each || "parent" in each ? `Round ${n + 1}` : n ? "Afterwards" : "Round 1",
    isTree && typeof each.rank === "number" && make("small", {}, `feedback ${+each.rank.toPrecision(4)}`),
    make("small", {}, outcome(each, n + 1 === selected && !isTree))));
  const isStepped = rounds.length > 1 || "feedback" in rounds[0];
  byId("case").replaceChildren(make("div", {},
    make("h3", {}, chosen.name), note(`${chosen.group} · ${chosen.facts}. ${transcript.note}`),
    failure && make("aside", {}, pre(failure)),
    isTree ? tree(tabs) : isStepped && make("div", { className: "rounds", role: "group", ariaLabel: "Rounds" }, tabs),
    isTree && note(place()), lessons(), candidate(rounds[round]),
    isStepped && make("h4", {}, "Messages"), rounds[round].turns.map(turn)));
  if (isTree) document.querySelector(".tree").scrollLeft = scrolled ?? tabs[round].offsetLeft - NODE.width;
  if (takesFocus) tabs[round].focus();
}

// The rounds from a draft to this one.
function lineage(number) {
  const line = [];
  for (let at = number; at; at = transcript.rounds[at - 1].parent) line.unshift(at);
  return line;
}

function place() {
  const earlier = lineage(round + 1).slice(0, -1);
  if (!earlier.length) return `Round ${round + 1} is a draft, which starts afresh.`;
  return `Round ${round + 1} continues round ${earlier.at(-1)}. Its conversation begins with ${earlier.length > 1 ? "rounds" : "round"} ${earlier.join(", ")}.`;
}

// Drafts are on the left. A round's first child shares its row, and the others go below.
function tree(tabs) {
  const { rounds, selected } = transcript, children = new Map(), line = lineage(round + 1), edges = ["", ""];
  rounds.forEach(({ parent }, n) => children.set(parent ?? 0, [...children.get(parent ?? 0) ?? [], n + 1]));
  let rows = 0, columns = 0;
  const waiting = children.get(0).map((number) => ({ number, column: 0 })).reverse();
  while (waiting.length) {
    const { number, column, parentY } = waiting.pop(), own = children.get(number) ?? [], tab = tabs[number - 1];
    const x = column * (NODE.width + NODE.gap), top = rows * (NODE.height + 8), y = top + NODE.height / 2;
    tab.style.cssText = `left: ${x}px; top: ${top}px; width: ${NODE.width}px; height: ${NODE.height}px`;
    tab.classList.toggle("invalid", rounds[number - 1].rank === null);
    if (number === selected) tab.classList.add("selected"), tab.firstChild.after(" · selected");
    if (column) edges[+line.includes(number)] += `M${x - NODE.gap} ${parentY}h${NODE.gap / 2}V${y}H${x}`;
    waiting.push(...own.map((child) => ({ number: child, column: column + 1, parentY: y })).reverse());
    [rows, columns] = [rows + !own.length, Math.max(columns, column + 1)];
  }
  const drawing = shape("svg", { width: columns * (NODE.width + NODE.gap) - NODE.gap, height: rows * (NODE.height + 8), "aria-hidden": true });
  drawing.append(shape("path", { d: edges[0] }), shape("path", { d: edges[1], class: "line" }));
  return make("div", { className: "rounds tree", role: "group", ariaLabel: "Tree of rounds" }, drawing, tabs);
}

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function lessons() {
  const known = (transcript.lessons ?? []).slice(0, round);
  if (!known.length) return [];
  return [make("h4", {}, "Its lessons so far"), ...known.map((text, n) =>
    make("details", { className: "turn", open: n === round - 1 }, make("summary", {}, `From round ${n + 1}`), pre(text)))];
}

function outcome(each, isSelected) {
  if (!("feedback" in each)) return "no candidate";
  if (each.rank === null) return each.candidate === null ? "no candidate" : "invalid";
  return (typeof each.grade === "number" ? `grade ${points(each.grade)}` : "valid") + (isSelected ? " · selected" : "");
}

function candidate(now) {
  if (!("feedback" in now)) return [];
  const earlier = "parent" in now ? lineage(now.parent).map((number) => number - 1) : [...Array(round).keys()];
  const before = earlier.findLast((n) => transcript.rounds[n].candidate) ?? -1;
  const whole = readable(now.candidate ?? "");
  const feedback = [make("h4", {}, "Feedback"), pre(now.feedback)];
  if (!whole) return feedback;
  if (whole.startsWith("diff --git ")) return [make("h4", {}, "Candidate, against the start"), patch(whole), ...feedback];
  if (before < 0) return [make("h4", {}, "Candidate"), make("pre", { className: "diff" }, make("span", {}, whole)), ...feedback];
  return [
    make("h4", {}, `Candidate, against round ${before + 1}`), diff(readable(transcript.rounds[before].candidate), whole),
    make("details", {}, make("summary", {}, "The whole candidate"), pre(whole)), ...feedback,
  ];
}

function asObject(text) {
  try {
    const value = JSON.parse(text);
    return value?.constructor === Object ? value : null;
  } catch {
    return null;
  }
}
const readable = (text) => (asObject(text) ? JSON.stringify(asObject(text), null, 2) : text);

function turn({ role, content, reasoning, calls, flags = [], aside, loss, why }) {
  const isFolded = aside || role === "system" || (role !== "assistant" && content.length > LONG_TEXT);
  const weight = loss === undefined ? "" : loss ? "loss" : "no loss";
  const labels = [weight, why, ...flags, isFolded && `${content.slice(0, 70)}…`].filter(Boolean);
  return make("details", { className: `turn ${role === "assistant" ? role : ""} ${weight.replace(" ", "-")}`, open: !isFolded },
    make("summary", {}, make("b", {}, role), labels.map((label) => ` · ${label}`)),
    reasoning && make("details", { open: reasoning.length <= LONG_TEXT }, make("summary", {}, "Reasoning"), pre(reasoning, "thought")),
    pre(content), calls.map(call));
}

function call([name, text]) {
  const given = Object.entries(asObject(text) ?? { arguments: text });
  return make("div", {}, make("h4", {}, `Calls ${name}`), given.flatMap(([key, value]) =>
    [make("small", {}, key), pre(typeof value === "string" ? value : JSON.stringify(value, null, 2))]));
}

// A patch is shown as it is, since the difference of two patches cannot be read.
function patch(text) {
  const shown = make("pre", { className: "diff" });
  let isInHunk = false;
  for (const line of text.replace(/\n$/, "").split("\n")) {
    isInHunk = line.startsWith("@@") || (isInHunk && !line.startsWith("diff --git "));
    shown.append(make((isInHunk && { "+": "ins", "-": "del" }[line[0]]) || "span", {}, line || " "));
  }
  return shown;
}

function diff(before, after) {
  if (before === after) return note("The same.");
  const lines = lineEdits(before.split("\n"), after.split("\n"));
  const isNearEdit = (n) => lines.slice(Math.max(0, n - CONTEXT_LINES), n + CONTEXT_LINES + 1).some(([sign]) => sign !== " ");
  const shown = make("pre", { className: "diff" });
  lines.forEach(([sign, line], n) => {
    if (isNearEdit(n)) shown.append(make({ "+": "ins", "-": "del", " ": "span" }[sign], {}, `${sign} ${line}`));
    else if (!n || isNearEdit(n - 1)) shown.append(make("small", {}, "⋯"));
  });
  return shown;
}

// By the longest common subsequence of what lies between the common ends.
function lineEdits(a, b) {
  let head = 0, tail = 0;
  const shorter = Math.min(a.length, b.length);
  while (head < shorter && a[head] === b[head]) head++;
  while (tail < shorter - head && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  const old = a.slice(head, a.length - tail), now = b.slice(head, b.length - tail);
  const rows = old.length * now.length <= LARGEST_DIFF ? old.length : 0;
  const common = Array.from({ length: rows + 1 }, () => new Uint32Array(now.length + 1));
  for (let i = rows - 1; i >= 0; i--)
    for (let j = now.length - 1; j >= 0; j--)
      common[i][j] = old[i] === now[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
  const edits = [];
  for (let i = 0, j = 0; i < old.length || j < now.length;) {
    if (i < old.length && old[i] === now[j]) edits.push([" ", old[i++]]), j++;
    else if (i < old.length && (j === now.length || !rows || common[i + 1][j] >= common[i][j + 1])) edits.push(["-", old[i++]]);
    else edits.push(["+", now[j++]]);
  }
  const kept = (lines) => lines.map((line) => [" ", line]);
  return [...kept(a.slice(0, head)), ...edits, ...kept(a.slice(a.length - tail))];
}

function stepCase(by) {
  const next = matching.indexOf(chosen) + by;
  if (!matching[next]) return;
  while (next >= listed) listMore();
  open(matching[next]);
  chosen.button.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select")) return;
  const [isInViewer, isInList] = ["#viewer", "#list"].map((part) => event.target.closest(part));
  const actions = { j: () => stepCase(1), k: () => stepCase(-1), "/": () => byId("name").focus() };
  if (isInList) Object.assign(actions, { ArrowDown: actions.j, ArrowUp: actions.k });
  if (isInViewer && transcript)
    Object.assign(actions, { ArrowRight: () => showRound(round + 1, true), ArrowLeft: () => showRound(round - 1, true) });
  if (!Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  actions[event.key]();
});

byId("name").onkeydown = (event) => {
  if (!["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  matching[0]?.button.focus();
};
byId("list").onscroll = ({ target }) => {
  if (listed < matching.length && target.scrollTop + 2 * target.clientHeight > target.scrollHeight) listMore();
};
byId("theme").onclick = () => {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
};
for (const [id, values] of [["group", entries.map((entry) => entry.group)], ["mark", entries.flatMap((entry) => entry.marks).sort()]])
  for (const value of new Set(values)) byId(id).append(new Option(value, value));
for (const id of ["name", "group", "mark", "order"]) byId(id).oninput = filter;
filter();
if (entries.length === 1) {
  byId("viewer").classList.add("lone");
  open(entries[0]);
}
