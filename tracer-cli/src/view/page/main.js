// Puts the page together.

import { drags, find, make } from "./elements.js";
import { showFlame, startFlamegraph } from "./flamegraph.js";
import { clamp, counted, duration } from "./format.js";
import { showFunctions, startFunctions } from "./functions.js";
import { NO_SELECTION, reset, startGestures } from "./gestures.js";
import { startOverview } from "./overview.js";
import { setTheme } from "./paint.js";
import { asker } from "./server.js";
import { startSlowest } from "./slowest.js";
import { startSource } from "./source.js";
import { range, readAddress, refresh, state, trace, update, watch, weight } from "./state.js";
import { startTimeline } from "./timeline.js";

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

function showFacts() {
  document.title = `${trace.command_line} – tracer`;
  find("#command").textContent = find("#command").title = trace.command_line || "tracer";
  const kept = trace.has_only_samples ? [] : [counted(trace.events, "event")];
  if (trace.samples > 0) kept.push(counted(trace.samples, "sample"));
  const facts = [duration(trace.end_ns - trace.start_ns), ...kept, counted(trace.threads.length, "thread")];
  find("#facts").textContent = facts.join(" · ");
  find("#warnings").append(...trace.warnings.map((warning) => make("li", warning)));
  find("#warnings-button").textContent = counted(trace.warnings.length, "warning");
  find("#warnings-button").hidden = trace.warnings.length === 0;
}

function startSearch() {
  const input = /** @type {HTMLInputElement} */ (find("#search"));
  input.addEventListener("input", () => update({ search: input.value, tab: "functions" }));
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== "Escape") return;
    if (event.key === "Enter") find("#functions tbody tr")?.click();
    input.blur();
  });
  watch(() => input.value !== state.search && (input.value = state.search));
}

function startTabs() {
  const tabs = ["functions", "slowest", "source"];
  for (const tab of tabs) {
    const button = find(`[data-tab=${tab}]`);
    button.addEventListener("click", () => update({ tab }));
    watch(() => {
      const isShown = tab === (tabs.includes(state.tab) ? state.tab : tabs[0]);
      [button.ariaSelected, find(`#${tab}`).hidden] = [String(isShown), !isShown];
    });
  }
}

/** Until a function is selected, the tabs that are about one only say how to do that. */
function startPrompts() {
  for (const pane of [find("#slowest"), find("#source")]) {
    const [prompt, contents] = [make("p.faint", "Select a function, on the timeline, the flamegraph or the table."), [...pane.children]];
    pane.prepend(prompt);
    watch(() => {
      prompt.hidden = state.function >= 0;
      contents.forEach((element) => element.toggleAttribute("hidden", state.function < 0));
    });
  }
}

function startWeights() {
  find("#weights").hidden = !trace.has_cpu_time;
  find("[data-weight=time]").hidden = trace.has_only_samples;
  for (const choice of ["cpu", "time"]) {
    const button = find(`[data-weight=${choice}]`);
    button.addEventListener("click", () => update({ weight: choice }));
    watch(() => (button.ariaPressed = String(choice === weight())));
  }
}

function startProfile() {
  const askProfile = asker("profile", find("#flamegraph"), (/** @type {any} */ profile) => {
    showFlame(profile);
    showFunctions(profile);
  });
  let [wanted, timer] = ["", 0];
  watch(() => {
    const [{ from, to }, thread] = [range(), trace.threads[state.thread]];
    const what = state.start < 0 ? "in view" : `selected${thread ? ` in ${thread.name} ${thread.tid}` : ""}`;
    find("#range").textContent = `${duration(to - from)} ${what}`;
    find("#clear").hidden = state.start < 0;
    const parameters = { ...range(), root: state.root, weight: weight(), sort: state.sort, search: state.search };
    if (wanted === JSON.stringify(parameters)) return;
    // While the view is moving, the server's time is for the timeline.
    clearTimeout(timer);
    timer = setTimeout(() => askProfile(parameters), wanted ? 100 : 0);
    [wanted, find("#flamegraph").ariaBusy] = [JSON.stringify(parameters), "true"];
  });
  find("#clear").addEventListener("click", () => update(NO_SELECTION));
  find("#copy").addEventListener("click", () => {
    const [{ from, to }, thread] = [range(), trace.threads[state.thread]];
    navigator.clipboard.writeText(`${thread ? `--pid ${thread.pid} --thread ${thread.tid} ` : ""}--from ${from}ns --to ${to}ns`);
  });
}

startTheme();
showFacts();
find("#why-empty").textContent = trace.why_empty;
find(trace.why_empty ? "#empty" : "main").hidden = false;
if (!trace.why_empty) {
  readAddress();
  addEventListener("popstate", readAddress);
  find("#reset").addEventListener("click", reset);
  drags(find("#divider"), () => (move) => {
    find("#panes").style.height = `${clamp(innerHeight - move.clientY, 34, innerHeight - 170)}px`;
  });
  const parts = [startOverview, startTimeline, startGestures, startFlamegraph, startFunctions, startSlowest, startSource];
  [...parts, startPrompts, startSearch, startTabs, startWeights, startProfile].forEach((start) => start());
}
