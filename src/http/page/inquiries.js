/** Shows what the relay queries from its servers: consumer groups, dead letters and traces. */

import { find, make, note, problem, show, table } from "./dom.js";
import { count } from "./format.js";

/**
 * @template Row
 * @typedef {{rows: Row[]} | {problem: string}} Answer
 */

/**
 * @typedef {{group: string, state: string, topic: string, lag: number}} Group
 * @typedef {{id: string, topic: string, kind: string, reason: string}} Letter
 * @typedef {object} Trace
 * @property {string | null} id
 * @property {string} state
 * @property {string} detail
 * @property {string | null} type
 * @property {string | null} created_at
 * @property {{group: string, passed: boolean}[]} groups
 * @property {{part: string, reason: string}[]} unseen
 */

/** @type {Record<string, string>} */
const TONES = {
  published: "good",
  pending: "calm",
  held: "warn",
  "dead-letter": "bad",
  missing: "bad",
};
/** The relay returns at most this many dead letters. */
const MOST_LETTERS = 50;

/**
 * @template Row
 * @param {string} id
 * @param {Answer<Row>} answer
 * @param {string} none
 * @param {(rows: Row[]) => Node[]} draw
 */
function showAnswer(id, answer, none, draw) {
  if ("problem" in answer) show(find(id), problem(`Not known: ${answer.problem}`));
  else show(find(id), ...(answer.rows.length ? draw(answer.rows) : [note(none)]));
}

/** @param {Answer<Group>} answer */
export function showGroups(answer) {
  showAnswer("#groups", answer, "No group has committed on the relay's topics.", (groups) => [
    table(groups, [
      ["Group", "code", (row) => row.group],
      ["Topic", "code", (row) => row.topic],
      ["State", "word", (row) => row.state],
      ["Lag", "number", (row) => count(row.lag)],
    ]),
  ]);
}

/** @param {Answer<Letter>} answer */
export function showLetters(answer) {
  showAnswer("#letters", answer, "None.", (letters) => [
    table(letters, [
      ["Event", "code", (letter) => letter.id],
      ["Topic", "code", (letter) => letter.topic],
      ["Kind", "word", (letter) => letter.kind],
      ["Reason", "", (letter) => letter.reason],
    ]),
    note(letters.length < MOST_LETTERS ? "" : "These are the oldest. postrider dlq list has all."),
  ]);
}

/** @param {Trace} trace */
function article(trace) {
  const badge = make("span", "badge", trace.state);
  badge.dataset.tone = TONES[trace.state] ?? "";
  /** @param {boolean} passed */
  const groups = (passed) => trace.groups.flatMap((it) => (it.passed === passed ? [it.group] : []));
  const facts = Object.entries({
    Id: trace.id,
    Type: trace.type,
    Created: trace.created_at,
    "Committed past it": groups(true).join(", "),
    "Not there yet": groups(false).join(", "),
  }).flatMap(([name, text]) =>
    text ? [make("div", "", make("dt", "", name), make("dd", "", text))] : [],
  );
  return make("article", "", make("p", "", badge, " ", trace.detail), make("dl", "", ...facts));
}

/** @param {Answer<Trace>} answer */
export function showTraces(answer) {
  showAnswer("#traced", answer, "Nothing was found.", (traces) => {
    const isPassed = traces.some((trace) => trace.groups.some((it) => it.passed));
    return [
      ...traces.map(article),
      ...(traces[0]?.unseen ?? []).map((it) => problem(`Could not see ${it.part}: ${it.reason}`)),
      note(
        isPassed ? "A committed offset is no proof that the group has processed the event." : "",
      ),
    ];
  });
}
