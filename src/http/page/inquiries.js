/** Shows what the relay queries from its servers: consumer groups and traces. */

import { find, make, note, problem, show, table } from "./dom.js";
import { clock, count } from "./format.js";

/**
 * @template Row
 * @typedef {{rows: Row[]} | {problem: string}} Answer
 */

/**
 * @typedef {{group: string, state: string, topic: string, lag: number}} Group
 * @typedef {object} Trace
 * @property {string | null} id
 * @property {string} state
 * @property {string} detail
 * @property {string | null} type
 * @property {string | null} created_at
 * @property {boolean} may_lack_events
 * @property {{group: string, passed: boolean}[]} groups
 * @property {{part: string, reason: string}[]} unseen
 */

/** @type {Record<string, string>} */
const TONES = {
  published: "good",
  pending: "calm",
  held: "warn",
  malformed: "warn",
  "dead-letter": "bad",
  missing: "bad",
};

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
    "Consumer groups past it": groups(true).join(", "),
    "Consumer groups still before it": groups(false).join(", "),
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
      problem(
        traces[0]?.may_lack_events
          ? "Not every record was read, so events whose rows are deleted may be missing. `postrider trace --correlation-id` takes --since and --max-records."
          : "",
      ),
      note(
        `As of ${clock(new Date())}.` +
          (isPassed
            ? " A committed offset is no proof that the group has processed the event."
            : ""),
      ),
    ];
  });
}
