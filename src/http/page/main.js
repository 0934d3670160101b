/** Polls the relay while the page is visible. */

import { find, note, show } from "./dom.js";
import { showGroups, showLetters, showTraces } from "./inquiries.js";
import { showOverview, showSilence } from "./overview.js";

/** Longer than the relay's own 30 s timeout on its servers. */
const INQUIRY_PATIENCE_MS = 35_000;
const OVERVIEW_PATIENCE_MS = 5000;
const NO_ANSWER = { problem: "the relay does not answer" };

/**
 * Fetches JSON from the relay. Returns `null` if there is no answer.
 * @param {string} path
 * @param {number} patienceMs
 */
async function ask(path, patienceMs) {
  try {
    const response = await fetch(`page/${path}`, { signal: AbortSignal.timeout(patienceMs) });
    const answer = await response.json();
    return response.ok || "problem" in answer ? answer : null;
  } catch {
    return null;
  }
}

/**
 * @param {number} pauseMs
 * @param {() => Promise<void>} refresh
 */
async function repeat(pauseMs, refresh) {
  for (;;) {
    await refresh().catch(reportError);
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
    if (document.hidden) {
      await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
    }
  }
}

/** @param {SubmitEvent} event */
async function trace(event) {
  event.preventDefault();
  if (!(event.target instanceof HTMLFormElement)) return;
  const fields = new FormData(event.target);
  const id = encodeURIComponent(String(fields.get("id")).trim());
  const button = find("#trace button");
  button.toggleAttribute("disabled", true);
  show(find("#traced"), note("Looking…"));
  showTraces((await ask(`trace?${fields.get("by")}=${id}`, INQUIRY_PATIENCE_MS)) ?? NO_ANSWER);
  button.toggleAttribute("disabled", false);
}

find("#trace").addEventListener("submit", trace);
repeat(2000, async () => {
  const overview = await ask("overview", OVERVIEW_PATIENCE_MS);
  if (overview) showOverview(overview);
  else showSilence();
});
repeat(5000, async () => showGroups((await ask("groups", INQUIRY_PATIENCE_MS)) ?? NO_ANSWER));
repeat(5000, async () => showLetters((await ask("letters", INQUIRY_PATIENCE_MS)) ?? NO_ANSWER));
