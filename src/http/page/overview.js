/** Shows what the relay has in memory: its state, its figures, the charts and the topics. */

import { Chart } from "./chart.js";
import { find, make, note, show, table } from "./dom.js";
import { showFigures, showSnapshots } from "./figures.js";
import { bytes, capitalized, clock, count, duration } from "./format.js";

/**
 * @typedef {import("./chart.js").Series} Series
 * @typedef {{what: string, why: string | null, fix: string | null}} Reason
 * @typedef {object} Overview
 * @property {string} relay
 * @property {string} version
 * @property {string} delivery
 * @property {string} state
 * @property {number} state_seconds
 * @property {Reason | null} reason
 * @property {string} tone
 * @property {string} effect
 * @property {Reason[]} notices
 * @property {{effect: string, fix: string}} when_stopped
 * @property {string} process
 * @property {number | null} term
 * @property {{known: string, seconds: number | null, stalled_seconds: number}} oldest
 * @property {{retained_bytes: number, safe_bytes: number | null} | null} wal
 * @property {{bytes: number, limit_bytes: number}} buffer
 * @property {{open: number, limit: number}} dead_letters
 * @property {{name: string, events: number, bytes: number, rate: number}[]} topics
 * @property {{table: string, rows: number, estimated_rows: number | null, rate: number | null}[]} snapshots
 * @property {number} pending_snapshots
 * @property {{table: string, rows: number, ended_at: string}[]} ended_snapshots
 * @property {{table: string, reason: string, fix: string}[]} suspended_tables
 * @property {{step_seconds: number, rate: Series, p50: Series, p99: Series, lag: Series}} history
 */

/** @type {{at: Date, overview: Overview} | null} */
let last = null;

const charts = {
  rate: new Chart(find("#rate"), { names: [], format: count, lowestTop: 1 }),
  latency: new Chart(find("#latency"), {
    names: ["p50", "p99"],
    format: duration,
    lowestTop: 0.01,
  }),
  lag: new Chart(find("#lag"), { names: [], format: bytes, lowestTop: 10_000 }),
};

/**
 * @param {string} tone
 * @param {Record<"state" | "since" | "what" | "why" | "effect" | "fix", string>} texts
 */
function showBanner(tone, texts) {
  find("#banner").dataset.tone = tone;
  for (const [id, text] of Object.entries(texts)) show(find(`#${id}`), ...(text ? [text] : []));
  document.title = [texts.state, find("#relay").textContent, "Postrider"]
    .filter(Boolean)
    .join(" · ");
}

/** @param {Reason} reason */
function notice({ what, why, fix }) {
  return make(
    "article",
    "",
    make("p", "", capitalized(what) + (why ? `. ${why}` : "")),
    make("p", "fix", ...(fix ? [`Fix: ${fix}`] : [])),
  );
}

/** @param {Overview["suspended_tables"]} tables */
function showSuspended(tables) {
  find("#suspended").hidden = tables.length === 0;
  const entries = tables.map((it) =>
    make(
      "article",
      "",
      make("h3", "code", it.table),
      make("p", "", capitalized(it.reason)),
      make("p", "fix", `Fix: ${it.fix}`),
    ),
  );
  show(find("#suspended div"), ...entries);
}

/** @param {Overview} overview */
export function showOverview(overview) {
  const { state, reason, term, history } = overview;
  last = { at: new Date(), overview };
  document.body.classList.remove("is-stale");
  show(find("#relay"), overview.relay);
  show(find("#about"), `${overview.process} · ${overview.delivery} · version ${overview.version}`);
  showBanner(overview.tone, {
    state: capitalized(state),
    since: `for ${duration(overview.state_seconds)}${term === null ? "" : " · this is the leader"}`,
    what: reason ? capitalized(reason.what) : "",
    why: reason?.why ?? "",
    effect: overview.effect,
    fix: reason?.fix ? `Fix: ${reason.fix}` : "",
  });
  show(find("#notices"), ...overview.notices.map(notice));
  showSuspended(overview.suspended_tables);
  showFigures(overview);
  showSnapshots(overview);
  charts.rate.update([history.rate], history.step_seconds);
  charts.latency.update([history.p50, history.p99], history.step_seconds);
  charts.lag.update([history.lag], history.step_seconds);
  const topics = table(overview.topics, [
    ["Topic", "code", (topic) => topic.name],
    ["Per second", "number", (topic) => count(topic.rate)],
    ["Events", "number", (topic) => count(topic.events)],
    ["Size", "number", (topic) => bytes(topic.bytes)],
  ]);
  show(
    find("#topics"),
    overview.topics.length ? topics : note("This process has published nothing yet."),
  );
}

/**
 * Marks the page as stale, so that old figures do not suggest a healthy relay.
 * @param {string | undefined} refusal
 */
export function showSilence(refusal) {
  const stopped = refusal ? null : last?.overview.when_stopped;
  document.body.classList.add("is-stale");
  show(find("#notices"));
  showBanner("bad", {
    state: "No answer",
    since: last ? `since ${clock(last.at)}` : "",
    what: capitalized(refusal ?? "this process has stopped, or cannot be reached from here"),
    why: "What is below is the last that it gave. This page keeps asking.",
    effect: stopped ? `Unless a standby has taken over: ${stopped.effect}` : "",
    fix: stopped ? `Fix: \`postrider status\` shows whether it runs. If not, ${stopped.fix}` : "",
  });
}
