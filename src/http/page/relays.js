/** The page of a process with several relays: one card for each, those in trouble first. */

import { find, make, note, problem, show } from "./dom.js";
import { bytes, count, UNKNOWN } from "./format.js";
import { ask, OVERVIEW_PATIENCE_MS, repeat } from "./poll.js";

/**
 * @typedef {{what: string, why: string | null, fix: string | null}} Reason
 * @typedef {object} Relay
 * @property {string} name
 * @property {string} state
 * @property {Reason | null} reason
 * @property {string} tone
 * @property {Reason[]} notices
 * @property {number | null} retained_bytes
 * @property {number | null} dead_letters
 * @typedef {{file: string, relay: Relay | null, problem: Reason | null}} Row
 */

const URGENCY = ["bad", "warn"];

/** @param {Row} row */
function toneOf({ relay, problem }) {
  return problem ? "bad" : (relay?.tone ?? "calm");
}

/** @param {Row} row */
function rank(row) {
  return [...URGENCY, toneOf(row)].indexOf(toneOf(row));
}

/**
 * @param {string} start
 * @param {Reason} reason
 */
function explain(start, { what, fix }) {
  return [problem(start + what), ...(fix ? [make("p", "fix", fix)] : [])];
}

/** @param {Relay} relay */
function describe({ name, state, reason, notices, retained_bytes, dead_letters }) {
  const link = make("a", "", name);
  link.setAttribute("href", `relays/${encodeURIComponent(name)}/`);
  const wal = retained_bytes === null ? UNKNOWN : bytes(retained_bytes);
  const letters = dead_letters === null ? UNKNOWN : count(dead_letters);
  return [
    make("div", "headline", make("h2", "", link), make("span", "badge", state)),
    note(`WAL retained ${wal} · dead letters ${letters}`),
    ...(reason?.fix ? explain("", reason) : [note(reason?.what ?? "")]),
    ...notices.flatMap((it) => explain("", it)),
  ];
}

/** @param {Row} row */
function card(row) {
  const start = row.relay ? `It runs as it was, since ${row.file} cannot be applied: ` : "";
  const made = make(
    "section",
    "card",
    ...(row.relay ? describe(row.relay) : [make("h2", "", row.file)]),
    ...(row.problem ? explain(start, row.problem) : []),
  );
  made.dataset.tone = toneOf(row);
  return made;
}

repeat(2000, async () => {
  /** @type {{version: string, rows: Row[]} | {problem: string} | null} */
  const answer = await ask("relays", OVERVIEW_PATIENCE_MS);
  document.body.classList.toggle("is-stale", !answer || "problem" in answer);
  if (!answer) return show(find("#about"), "The process does not answer. This is its last state.");
  if ("problem" in answer) return show(find("#about"), answer.problem);
  const { version, rows } = answer;
  const troubled = rows.filter((row) => rank(row) < URGENCY.length).length;
  show(find("#about"), `${version} · relays: ${rows.length} · need attention: ${troubled}`);
  show(find("#relays"), ...rows.sort((a, b) => rank(a) - rank(b)).map(card));
});
