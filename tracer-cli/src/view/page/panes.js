// The tabs, and the dividers between the parts of the page.

import { drags, find, make } from "./elements.js";
import { clamp } from "./format.js";
import { TABS, state, update, watch } from "./state.js";

const OF_A_FUNCTION = ["callers", "slowest", "durations", "source"];

/** @param {string} tab */
function startTab(tab) {
  const [button, pane] = [find(`[data-tab=${tab}]`), find(`#${tab}`)];
  button.hidden = false;
  button.addEventListener("click", () => update({ tab }));
  watch(() => ([button.ariaSelected, pane.hidden] = [String(tab === state.tab), tab !== state.tab]));
}

/** @param {string} tab */
function startPaneOfFunction(tab) {
  const [pane, prompt, contents] = [find(`#${tab}`), make("p.faint", "Select a function, on the timeline, the flamegraph or the table."), make("div.contents")];
  let shown = -1;
  pane.append(prompt, contents);
  watch(() => {
    [prompt.hidden, contents.hidden] = [state.function >= 0, state.function < 0];
    // A hidden pane cannot be scrolled, so this waits until it is shown.
    if (pane.hidden || state.function < 0 || state.function === shown) return;
    shown = state.function;
    contents.replaceChildren();
    pane.scrollTo(0, 0);
  });
}

export function startPanes() {
  TABS.forEach(startTab);
  OF_A_FUNCTION.forEach(startPaneOfFunction);
  drags(find("#divider"), () => (move) => {
    find("#panes").style.height = `${clamp((100 * (innerHeight - move.clientY)) / innerHeight, 8, 75)}vh`;
  });
  drags(find("#splitter"), () => (move) => {
    find("#panes > section").style.width = `${clamp((100 * move.clientX) / innerWidth, 10, 85)}%`;
  });
}
