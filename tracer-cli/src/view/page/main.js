// Puts the page together.

import { startCall } from "./call.js";
import { startCallers } from "./callers.js";
import { startChanges } from "./changes.js";
import { startDurations } from "./durations.js";
import { find } from "./elements.js";
import { showFlame, startFlamegraph } from "./flamegraph.js";
import { showFunctions } from "./functions.js";
import { reset, startGestures } from "./gestures.js";
import { showEnding, showFacts } from "./header.js";
import { startKeys } from "./keys.js";
import { startListed } from "./listed.js";
import { startMenu } from "./menu.js";
import { startOverview } from "./overview.js";
import { setTheme } from "./paint.js";
import { startPanes } from "./panes.js";
import { startProfile } from "./profile.js";
import { startSearch } from "./search.js";
import { asker } from "./server.js";
import { startSlowest } from "./slowest.js";
import { startSource } from "./source.js";
import { readAddress, refresh, selectors, watch } from "./state.js";
import { startTables } from "./table.js";
import { startThreads } from "./threads.js";
import { startTimeline } from "./timeline.js";
import { trace } from "./trace.js";

function startTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (localStorage.getItem("theme") ?? (system.matches ? "dark" : "light")) === "dark";
  const apply = () => {
    setTheme(isDark() ? "dark" : "light");
    refresh();
  };
  system.addEventListener("change", apply);
  find("#theme").addEventListener("click", () => {
    localStorage.setItem("theme", isDark() ? "light" : "dark");
    apply();
  });
  apply();
}

/** Keeps asking about the trace until the server has read all of it under the present selectors. */
function followReading() {
  let [round, wanted] = [0, { ...selectors(), partial: true }];
  const askTrace = asker("trace", find("#reading"), (/** @type {typeof trace} */ answer, asked) => {
    if (asked !== wanted) return;
    Object.assign(trace, answer);
    if (trace.read < 1) askTrace(wanted, ++round);
    refresh();
  });
  watch(() => {
    const now = { ...selectors(), partial: true };
    if (JSON.stringify(now) !== JSON.stringify(wanted)) {
      // Nothing else is asked until the first answer, which spares a small trace a picture of nothing.
      [wanted, trace.read] = [now, 0];
      askTrace(wanted, ++round);
    }
    showFacts();
  });
  if (trace.read < 1) askTrace(wanted, ++round);
}

startTheme();
showFacts();
showEnding();
find("#why-empty").textContent = trace.why_empty;
find(trace.why_empty ? "#empty" : "main").hidden = false;
if (!trace.why_empty) {
  followReading();
  readAddress();
  addEventListener("popstate", readAddress);
  find("#reset").addEventListener("click", reset);
  // The bars around the timeline come first, since they decide how much room it has.
  const bars = [startPanes, startThreads, startMenu, startSearch, startCall];
  const panes = [startFlamegraph, startTables, startListed, startCallers, startSlowest, startDurations, startSource, startChanges];
  [...bars, startOverview, startTimeline, startGestures, startKeys, ...panes].forEach((start) => start());
  startProfile((profile, asked) => {
    showFlame(profile, asked);
    showFunctions(profile);
  });
}
