/** Asks the process for data while the page is visible. */

export const OVERVIEW_PATIENCE_MS = 5000;
/** Longer than the relay's own 30 s timeout on its servers. */
export const INQUIRY_PATIENCE_MS = 35_000;
export const NO_ANSWER = { problem: "the relay does not answer" };

/**
 * Fetches JSON from the relay. Returns `null` if there is no answer.
 * @param {string} path
 * @param {number} patienceMs
 */
export async function ask(path, patienceMs) {
  try {
    // A URL that was opened with a password in it cannot be the base of a fetch.
    const url = new URL(`page/${path}`, location.origin + location.pathname);
    const response = await fetch(url, { signal: AbortSignal.timeout(patienceMs) });
    if (response.status === 401) return { problem: "the token was refused; reload the page" };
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
export async function repeat(pauseMs, refresh) {
  for (;;) {
    await refresh().catch(reportError);
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
    if (document.hidden) {
      await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
    }
  }
}
