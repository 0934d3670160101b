/** Shows the open dead letters by cause, and one cause's letters a page at a time. */

import { find, make, note, problem, show, table } from "./dom.js";
import { noteStoredLetters } from "./figures.js";
import { clock, count, counted } from "./format.js";
import { ask, INQUIRY_PATIENCE_MS, NO_ANSWER } from "./poll.js";

/**
 * @typedef {{id: string, kind: string, reason: string, topic: string, failed: number, held: number}} Cause
 * @typedef {{id: string, reason: string, held_by: string | null, committed_at: string}} Letter
 * @typedef {{open: number, held: number, held_keys: number, causes: Cause[], all_causes: number, page_size: number}} Letters
 */

/** @type {Letters | null} */
let letters = null;
/** @type {{cause: string, page: number, answer: {rows: Letter[]} | {problem: string} | null} | null} */
let opened = null;

/**
 * @param {string} text
 * @param {Cause} cause
 * @param {number | null} page What a click opens. `null` closes the list.
 * @param {boolean} isPossible
 */
function button(text, cause, page, isPossible = true) {
  const made = make("button", "quiet", text);
  Object.assign(made.dataset, { cause: cause.id, page: page ?? "" });
  made.ariaDisabled = isPossible ? null : "true";
  return made;
}

/**
 * @param {Cause} cause
 * @param {number} size
 */
function pageOf(cause, size) {
  if (opened?.cause !== cause.id) return [];
  const { page, answer } = opened;
  const total = cause.failed + cause.held;
  const pager = make(
    "div",
    "pager",
    button("Older", cause, page - 1, page > 0),
    make(
      "span",
      "",
      `${count(page * size + 1)} to ${count(Math.min((page + 1) * size, total))} of ${count(total)}`,
    ),
    button("Newer", cause, page + 1, (page + 1) * size < total),
  );
  if (!answer) return [pager, note("Looking…")];
  if ("problem" in answer) return [pager, problem(`Not known: ${answer.problem}`)];
  return [
    pager,
    table(answer.rows, [
      ["Event", "code", (it) => it.id],
      ["Committed", "word", (it) => clock(new Date(it.committed_at))],
      ["Why", "", (it) => (it.held_by ? `held by ${it.held_by}` : it.reason)],
    ]),
  ];
}

/**
 * @param {Cause} cause
 * @param {number} size
 */
function article(cause, size) {
  const isOpen = opened?.cause === cause.id;
  const toggle = button(isOpen ? "Hide" : "List", cause, isOpen ? null : 0);
  toggle.ariaExpanded = String(isOpen);
  const held = cause.held ? `, and ${count(cause.held)} held behind them` : "";
  const about = make(
    "div",
    "",
    make("p", "", make("span", "badge", cause.kind), " ", cause.reason),
    note(`${counted(cause.failed, "letter")} on ${cause.topic}${held}`),
  );
  return make("article", "", make("div", "cause", about, toggle), ...pageOf(cause, size));
}

function draw() {
  if (!letters) return;
  const { open, held, held_keys: keys, causes, all_causes: all, page_size: size } = letters;
  const focused = [...find("#letters").querySelectorAll("button")].indexOf(
    /** @type {HTMLButtonElement} */ (document.activeElement),
  );
  show(
    find("#letters"),
    make(
      "p",
      "",
      held > 0
        ? `${count(open)} open, with ${count(held)} held on ${counted(keys, "key")}.`
        : `${count(open)} open.`,
    ),
    note("`postrider dlq summary` also names the keys, and the faults of held letters."),
    ...causes.map((cause) => article(cause, size)),
    note(all > causes.length ? `These are the largest of ${count(all)} causes.` : ""),
  );
  // A button whose page has changed is a new element.
  find("#letters").querySelectorAll("button")[focused]?.focus({ preventScroll: true });
}

let isLoading = false;

/** Reads one page at a time, as the relay does, until it has the one that is open. */
async function load() {
  if (isLoading) return;
  isLoading = true;
  for (let asked = null; opened && opened !== asked; ) {
    asked = opened;
    const answer = await ask(`letters/${asked.cause}/${asked.page}`, INQUIRY_PATIENCE_MS);
    asked.answer = answer ?? asked.answer ?? NO_ANSWER;
  }
  isLoading = false;
  draw();
}

/** @param {Letters | {problem: string}} answer */
export async function showLetters(answer) {
  letters = "problem" in answer ? null : answer;
  noteStoredLetters(letters?.open ?? null);
  find("#dead-letters").hidden = letters?.open === 0;
  if ("problem" in answer) return show(find("#letters"), problem(`Not known: ${answer.problem}`));
  const cause = answer.causes.find((it) => it.id === opened?.cause);
  if (!cause) opened = null;
  else if (opened && opened.page * answer.page_size >= cause.failed + cause.held) opened.page = 0;
  draw();
  await load();
}

find("#letters").addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement) || target.ariaDisabled) return;
  const { cause = "", page } = target.dataset;
  opened = page ? { cause, page: Number(page), answer: null } : null;
  draw();
  load();
});
