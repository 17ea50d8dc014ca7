"use strict";
const byId = (id) => document.getElementById(id);
const task = JSON.parse(byId("task").textContent), items = task.items, key = `cocge-${task.id}`;
const fold = (name) => name.toLowerCase();
const make = (tag, parent, more = {}) => parent.appendChild(Object.assign(document.createElement(tag), more));

// The work is a list of steps, [place, names], or [place, null] for a skip. Undoing drops the last one.
let steps = [], decided = new Map(), current = 0;

let isAheadOfStorage = false;

function store() {
  try { localStorage.setItem(key, JSON.stringify(steps)); } catch { task.isVolatile = true; }
  try { history.replaceState({ steps, isAheadOfStorage }, ""); } catch { /* Safari limits how often. */ }
}

// Chromium now and then gives a local file an empty storage for one visit. The tab's history bridges that visit.
function recover() {
  if (!history.state) return;
  try { isAheadOfStorage = localStorage.getItem(key) === null; } catch { isAheadOfStorage = true; }
  if (!isAheadOfStorage && !history.state.isAheadOfStorage) return;
  steps = history.state.steps;
  store();
}

function load() {
  try { steps = JSON.parse(localStorage.getItem(key)) ?? steps; } catch { /* change() says so. */ }
  decided = new Map(steps);
}

function change(edit) {
  load();  // Another tab may have gone on.
  const result = edit();
  store();
  decided = new Map(steps);
  return result;
}

function namesOf(side) {
  const typed = [...decided.values()].filter(Boolean).flatMap((names) => parts(names[side]));
  return [...new Set([...items[current].guesses[side], ...task.names[side], ...typed])];
}

const parts = (text) => (task.separator ? text.split(task.separator) : [text]).map((name) => name.trim().replace(/\s+/g, " ")).filter(Boolean);
const spelt = (side, name) => namesOf(side).find((known) => fold(known) === fold(name));
const shownNames = (at) => decided.get(at) ?? items[at].guesses.map((names) => names[0] ?? "");

const fields = task.columns.slice(1).map((factor, side) => {
  const label = make("label", byId("fields"), { textContent: `${factor} ` }), hint = make("small", label);
  const input = make("input", label, { autocomplete: "off", spellcheck: false });
  input.addEventListener("input", (event) => {
    const typed = input.value, last = task.separator ? typed.split(task.separator).pop() : typed;
    if (event.inputType === "insertText" && last && input.selectionStart === typed.length && !spelt(side, last)) {
      input.value += namesOf(side).find((name) => fold(name).startsWith(fold(last)))?.slice(last.length) ?? "";
      input.setSelectionRange(typed.length, input.value.length);
    }
    showHints();
  });
  return { input, hint };
});

const cards = items.map((item, at) => {
  const card = make("button", byId("cards"), { tabIndex: -1, onclick: () => show(at) });
  make(item.picture ? "img" : "p", card, item.picture ? { src: item.picture, alt: "", loading: "lazy" } : { textContent: item.source });
  make("span", card);
  return card;
});

function showHints() {
  fields.forEach(({ input, hint }, side) => {
    const was = items[current].label?.[side], isNew = parts(input.value).some((name) => !spelt(side, name));
    hint.textContent = [was !== undefined && was !== input.value && `was: ${was}`, isNew && "a new name"].filter(Boolean).join(", ");
  });
}

function show(at) {
  current = Math.max(0, Math.min(at, items.length - 1));
  const item = items[current], done = [...decided.values()].filter(Boolean).length;
  Object.assign(byId("photo"), { src: item.picture || "data:,", hidden: !item.picture });
  byId("caption").textContent = `${current + 1}. ${item.caption}`;
  byId("problem").textContent = task.isVolatile ? "This browser keeps nothing. Save the table before you leave." : "";
  byId("progress").textContent = `${done} accepted, ${decided.size - done} skipped, ${items.length - decided.size} left.`;
  shownNames(current).forEach((name, side) => { fields[side].input.value = name; });
  cards.forEach((card, place) => {
    const style = `card ${decided.get(place) ? "done" : decided.has(place) ? "skipped" : ""} ${place === current ? "current" : ""}`;
    const text = (decided.get(place) ?? items[place].label ?? shownNames(place)).join(" · ");
    if (card.className !== style) card.className = style;
    if (card.lastChild.textContent !== text) card.lastChild.textContent = text;
  });
  cards[current].scrollIntoView({ block: "nearest" });
  showHints();
  focusOn(0);
}

function focusOn(side) {
  fields[side].input.focus({ preventScroll: true });
  fields[side].input.select();
}

function nextOpen(from) {
  const open = items.map((_, at) => at).filter((at) => !decided.has(at));
  return open.find((at) => at >= from) ?? open[0] ?? from;
}

function decide(names) {
  change(() => steps.push([current, names]));
  show(nextOpen(current));
}

function accept() {
  const names = fields.map(({ input }, side) => parts(input.value).map((name) => spelt(side, name) ?? name).join(task.separator ?? ""));
  if (task.mayHaveGaps ? names.some(Boolean) : names.every(Boolean)) decide(names);
  else byId("problem").textContent = "A name is missing. Type it, or skip this one.";
}

const undo = () => show(change(() => steps.pop())?.[0] ?? current);

function save() {
  load();
  // The apostrophe keeps a spreadsheet from running a name as a formula.
  const cell = (text) => `"${text.replace(/^(?=\s*[=+@-])/, "'").replaceAll('"', '""')}"`;
  const rows = items.flatMap((item, at) => (decided.get(at) ? [[item.source, ...decided.get(at)]] : []));
  if (!rows.length) return void (byId("problem").textContent = "There is nothing to save yet. Accept some names first.");
  const text = [task.columns, ...rows].map((row) => `${row.map(cell).join(",")}\n`).join("");
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: `labels-${task.id.slice(0, 6)}.csv` }).click();
}

function offer(side, step) {
  const names = [...new Set([...items[current].guesses[side], ...(items[current].label?.slice(side, side + 1) ?? [])])];
  fields[side].input.value = names.at((names.indexOf(fields[side].input.value) + step) % names.length) ?? "";
  showHints();
  focusOn(side);
}

function start() {
  const skip = () => (decided.get(current) ? show(nextOpen(current)) : decide(null));
  for (const [id, action] of Object.entries({ accept, skip, undo, save })) byId(id).onclick = action;
  document.addEventListener("keydown", (event) => {
    const side = fields.findIndex(({ input }) => input === event.target), next = side + (event.shiftKey ? -1 : 1);
    const inField = side < 0 ? {} : { Enter: accept, ArrowDown: () => offer(side, 1), ArrowUp: () => offer(side, -1) };
    const keys = event.ctrlKey || event.metaKey ? { z: undo, s: save } : {
      ...inField, Escape: skip, PageDown: () => show(current + 1), PageUp: () => show(current - 1),
      Tab: side >= 0 && fields[next] && (() => focusOn(next)),
    };
    if (keys[event.key] && !event.isComposing) {
      event.preventDefault();
      keys[event.key]();
    }
  });
  load();
  show(nextOpen(0));
}

// The storage is most often empty if it is asked before the page has loaded.
if (items.length) addEventListener("load", () => { recover(); start(); });
else byId("editor").hidden = true;
