// The search box. The table, the timeline and the flamegraph each show what it matches.

import { find, notify } from "./elements.js";
import { profileParameters } from "./profile.js";
import { ask } from "./server.js";
import { jump, state, update, watch } from "./state.js";
import { scroller } from "./timeline.js";
import { revealing } from "./tracks.js";

const input = /** @type {HTMLInputElement} */ (find("#search"));

/** @param {number} thread */
export function goToThread(thread) {
  jump(revealing(thread, 0, scroller.clientHeight));
}

/** It asks anew, since the table may still be that of an earlier text. */
async function chooseBestMatch() {
  input.ariaBusy = "true";
  /** @type {import("./profile.js").Profile | undefined} */
  const answer = await ask("profile", profileParameters());
  if (typeof answer?.best_match === "number") update({ function: answer.best_match });
  else if (answer?.matching_threads.length) goToThread(answer.matching_threads[0]);
  else if (answer?.hint) notify(answer.hint);
  input.ariaBusy = "false";
}

export function startSearch() {
  input.addEventListener("input", () => update({ search: input.value, tab: "functions" }));
  input.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && state.search.trim()) chooseBestMatch();
    if (event.key === "Enter" || event.key === "Escape") input.blur();
  });
  watch(() => input.value !== state.search && (input.value = state.search));
}
