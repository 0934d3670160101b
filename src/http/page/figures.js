/** Shows the four figures below the banner, and the snapshots. */

import { find, note, show, table } from "./dom.js";
import { bytes, clock, count, duration, UNKNOWN } from "./format.js";

/** @typedef {import("./overview.js").Overview} Overview */

const LATE_SECONDS = 10;

/**
 * @param {string} id
 * @param {{value: string, note: string, tone?: string, share?: number | null}} figure
 */
function showFigure(id, figure) {
  const card = find(id);
  card.dataset.tone = figure.tone ?? "";
  show(find(".value", card), figure.value);
  show(find(".note", card), figure.note);
  if (figure.share === undefined) return;
  const bar = find(".bar", card);
  bar.hidden = figure.share === null;
  bar.style.setProperty("--share", `${(figure.share ?? 0) * 100}%`);
}

/** @param {Overview["wal"]} wal */
function walFigure(wal) {
  if (!wal) return { value: UNKNOWN, note: "the slot cannot be seen", share: null };
  const value = bytes(wal.retained_bytes);
  if (wal.safe_bytes === null) return { value, note: "no limit but the disk", share: null };
  const share = wal.safe_bytes > 0 ? wal.retained_bytes / (wal.retained_bytes + wal.safe_bytes) : 1;
  const tone = share >= 0.75 ? "bad" : share >= 0.5 ? "warn" : "";
  return { value, note: `${bytes(wal.safe_bytes)} until the slot is lost`, share, tone };
}

/** @param {Overview["oldest"]} oldest */
function oldestFigure({ known, seconds, stalled_seconds: stalled }) {
  if (seconds !== null) {
    return {
      value: (known === "at-least" ? "≥ " : "") + duration(seconds),
      note: seconds > 0 ? "since its commit" : "no event waits for Kafka",
      tone: seconds >= LATE_SECONDS || known === "at-least" ? "warn" : "",
    };
  }
  const value = "Not known";
  if (known === "by-leader") return { value, note: "only the leader reads the events" };
  if (known === "after-snapshot") return { value, note: "new events wait until the snapshot ends" };
  return {
    value,
    note: `new events have waited unread for ${duration(stalled)} or more`,
    tone: "warn",
  };
}

/** @type {Overview | null} */
let lastOverview = null;
/** @type {number | null} The count in the table, for a process that does not lead. */
let storedLetters = null;

function showOpenLetters() {
  if (!lastOverview) return;
  const { term, dead_letters: letters } = lastOverview;
  const open = term === null ? storedLetters : letters.open;
  showFigure("#open", {
    value: open === null ? UNKNOWN : count(open),
    note:
      open === null
        ? "their table has not been read"
        : `the relay pauses at ${count(letters.limit)}`,
    tone: open ? "warn" : "",
  });
}

/** @param {number | null} open */
export function noteStoredLetters(open) {
  storedLetters = open;
  showOpenLetters();
}

/** @param {Overview} overview */
export function showFigures(overview) {
  const { oldest, wal, buffer, term } = overview;
  showFigure("#oldest", oldestFigure(oldest));
  showFigure("#wal", walFigure(wal));
  showFigure("#buffer", {
    value: bytes(buffer.bytes),
    note: term === null ? "this process is not publishing" : `of ${bytes(buffer.limit_bytes)}`,
    share: term === null ? null : buffer.bytes / buffer.limit_bytes,
  });
  lastOverview = overview;
  showOpenLetters();
}

/** @param {Overview["snapshots"][number]} snapshot */
function pendingRow({ table, rows, estimated_rows: estimate, rate }) {
  // Statistics can be out of date, and a total that has been passed is known to be wrong.
  const total = estimate !== null && estimate > rows ? estimate : null;
  const left = total && rate ? `about ${duration(Math.ceil((total - rows) / rate))} left` : null;
  return {
    table,
    rows: `${count(rows)} of ${total ? `about ${count(total)}` : "an unknown total"}`,
    rate: rate ? `${count(rate)} a second` : UNKNOWN,
    end: left ?? (rate ? "time left not known" : "waiting"),
  };
}

/** @param {Overview} overview */
export function showSnapshots({ snapshots, pending_snapshots: pending, ended_snapshots: ended }) {
  const rows = [
    ...snapshots.map(pendingRow),
    ...ended.map((it) => ({
      table: it.table,
      rows: count(it.rows),
      rate: UNKNOWN,
      end: `ended at ${clock(new Date(it.ended_at))}`,
    })),
  ];
  find("#snapshots").hidden = rows.length === 0;
  show(
    find("#snapshots div"),
    table(rows, [
      ["Table", "code", (it) => it.table],
      ["Rows", "number", (it) => it.rows],
      ["Rate", "number", (it) => it.rate],
      ["End", "number", (it) => it.end],
    ]),
    note(
      pending > snapshots.length ? `${count(pending - snapshots.length)} more are waiting.` : "",
    ),
  );
}
