// The threads' names over the timeline, and the controls that find, sort, fold, pin and hide threads.

import { button, fill, find, make } from "./elements.js";
import { count, counted } from "./format.js";
import { jump, members, state, toggled, update, watch } from "./state.js";
import { trace } from "./trace.js";
import { NAME, SHALLOW, tracks } from "./tracks.js";

/** @import { Track } from "./tracks.js" */

/** Such as `worker 1234`. @param {number} thread */
export function threadName(thread) {
  return `${trace.threads[thread].name} ${trace.threads[thread].tid}`;
}

/** @param {Track} track */
function makeLabel({ thread, rows, folded, pinned }) {
  const { name, pid, tid, depth, idle } = trace.threads[thread];
  const toggle = (/** @type {"folded" | "deep" | "pinned" | "hidden"} */ list) => () => jump({ [list]: toggled(state[list], thread) });
  const title = button(name, folded ? "Show its calls" : "Fold its calls away", toggle("folded"));
  [title.className, title.ariaExpanded] = ["title", String(!folded)];
  const ids = pid === tid ? `process ${pid}` : `thread ${tid} of ${pid}`;
  const label = make(thread === state.thread ? "div.label.current" : "div.label", title, make("span.faint", idle && folded ? `${ids}, idle` : ids));
  if (!folded && depth > SHALLOW) {
    label.append(rows < depth ? button(`${count(depth - rows)} deeper`, "Show all of its depth", toggle("deep")) : button("less deep", `Show ${SHALLOW} rows`, toggle("deep")));
  }
  if (trace.threads.length > 1) {
    const actions = [button(pinned ? "unpin" : "pin", "A pinned thread stays at the top", toggle("pinned")), button("hide", "Take it off the timeline", toggle("hidden"))];
    label.append(make(pinned ? "span.actions.kept" : "span.actions", ...actions));
  }
  return label;
}

/** A name stays in view for as long as any of its rows is. @param {Track[]} visible @param {(track: Track) => number} highest */
export function placeLabels(visible, highest) {
  const box = find("#labels");
  const madeFrom = visible.map(({ thread, rows, folded, pinned }) => [thread, rows, folded, pinned, trace.threads[thread].depth, thread === state.thread]);
  fill(box, madeFrom, () => visible.map(makeLabel));
  visible.forEach((track, index) => {
    const [label, top] = [/** @type {HTMLElement} */ (box.children[index]), Math.max(track.top, highest(track))];
    [label.style.top, label.hidden] = [`${top}px`, top + NAME > track.bottom];
  });
}

export function startThreads() {
  const [input, order] = [/** @type {HTMLInputElement} */ (find("#find-threads")), /** @type {HTMLSelectElement} */ (find("#order"))];
  find("#thread-controls").hidden = trace.threads.length < 2;
  input.addEventListener("input", () => update({ find: input.value, scroll: 0 }));
  input.addEventListener("keydown", (event) => (event.key === "Enter" || event.key === "Escape") && input.blur());
  order.addEventListener("change", () => {
    jump({ order: order.value, scroll: 0 });
    order.blur();
  });
  find("#unhide").addEventListener("click", () => jump({ hidden: "", find: "" }));
  watch(() => {
    if (input.value !== state.find) input.value = state.find;
    if (order.value !== state.order) order.value = state.order;
    const missing = trace.threads.length - tracks().length;
    find("#unhide").textContent = `Show ${counted(missing, members(state.hidden).length === missing ? "hidden thread" : "more thread")}`;
    find("#unhide").hidden = missing === 0;
  });
}
