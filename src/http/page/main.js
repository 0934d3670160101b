/** One relay's page. */

import { find, note, show } from "./dom.js";
import { showGroups, showTraces } from "./inquiries.js";
import { showLetters } from "./letters.js";
import { showOverview, showSilence } from "./overview.js";
import { ask, INQUIRY_PATIENCE_MS, NO_ANSWER, OVERVIEW_PATIENCE_MS, repeat } from "./poll.js";

/** @param {SubmitEvent} event */
async function trace(event) {
  event.preventDefault();
  // A disabled button would lose the focus.
  const button = find("#trace button");
  if (!(event.target instanceof HTMLFormElement) || button.ariaDisabled) return;
  const fields = new FormData(event.target);
  const id = encodeURIComponent(String(fields.get("id")).trim());
  button.ariaDisabled = "true";
  show(find("#traced"), note("Looking…"));
  showTraces((await ask(`trace?${fields.get("by")}=${id}`, INQUIRY_PATIENCE_MS)) ?? NO_ANSWER);
  button.ariaDisabled = null;
}

find("#trace").addEventListener("submit", trace);
repeat(2000, async () => {
  const overview = await ask("overview", OVERVIEW_PATIENCE_MS);
  if (overview && !overview.problem) showOverview(overview);
  else showSilence(overview?.problem);
});
// Without an answer the last lists stay, as the last figures do.
repeat(5000, async () => {
  const groups = await ask("groups", INQUIRY_PATIENCE_MS);
  if (groups) showGroups(groups);
});
repeat(5000, async () => {
  const letters = await ask("letters", INQUIRY_PATIENCE_MS);
  if (letters) await showLetters(letters);
});
