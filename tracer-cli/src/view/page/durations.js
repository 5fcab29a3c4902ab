// A histogram of the selected function's calls. A drag in it lists the calls of those durations.

import { drags, find, make, pointIn } from "./elements.js";
import { clamp, count, counted, duration } from "./format.js";
import { listParameters, makeListed, makeScope } from "./listed.js";
import { asker } from "./server.js";
import { valuesText } from "./spans.js";
import { jump, state, watch } from "./state.js";

/**
 * @typedef {{ from_ns: number, to_ns: number, calls: number }} Bar
 * @typedef {{ histogram: Bar[], matching: number, calls: (import("./listed.js").Listed & { values: import("./spans.js").Values })[] }} Durations
 */

/** @param {Bar} bar @param {number} most */
function makeBar({ from_ns, to_ns, calls }, most) {
  const bar = make("div");
  // On a linear scale, the few slow calls that matter would not show.
  bar.style.height = `${(100 * Math.log1p(calls)) / Math.log1p(most)}%`;
  const column = make("div", bar);
  column.title = `${counted(calls, "call")} from ${duration(from_ns)} to ${duration(to_ns + 1)}`;
  column.classList.toggle("chosen", state.shortest <= from_ns && to_ns <= state.longest);
  return column;
}

/** @param {Bar[]} bars */
function makeHistogram(bars) {
  const most = Math.max(...bars.map((bar) => bar.calls));
  const columns = bars.map((bar) => makeBar(bar, most));
  const histogram = make("div.histogram", ...columns);
  let [first, last] = [0, 0];
  const choose = (/** @type {PointerEvent[]} */ ...ends) => {
    const places = ends.map((end) => clamp(Math.floor((pointIn(histogram, end).x / histogram.clientWidth) * bars.length), 0, bars.length - 1));
    [first, last] = [Math.min(...places), Math.max(...places)];
    columns.forEach((column, index) => column.classList.toggle("chosen", first <= index && index <= last));
  };
  // Each choice reads the calls again, so it is only made when the button is let go.
  drags(histogram, (down) => (move) => choose(down, move), (down, dragged) => {
    if (!dragged) choose(down);
    const [shortest, longest] = [bars[first].from_ns, bars[last].to_ns];
    jump(!dragged && shortest === state.shortest && longest === state.longest ? { shortest: -1, longest: -1 } : { shortest, longest });
  });
  const marks = [bars[0].from_ns, ...(bars.length > 3 ? [bars[bars.length >> 1].from_ns] : []), bars[bars.length - 1].to_ns + 1];
  return [histogram, make("div.ends.faint", ...marks.map((ns) => make("span", duration(ns))))];
}

const askDurations = asker("durations", find("#durations"), (/** @type {Durations} */ { histogram, matching, calls }, asked) => {
  const all = histogram.reduce((sum, bar) => sum + bar.calls, 0);
  const parts = [makeScope(counted(all, "call"), asked, all > 0 ? "; both scales are logarithmic" : "")];
  if (all > 0) {
    const chosen = `${counted(matching, "call")} from ${duration(Number(asked.shortest))} to ${duration(Number(asked.longest) + 1)}`;
    const which = matching > calls.length ? `; the slowest ${count(calls.length)}:` : ":";
    parts.push(...makeHistogram(histogram), make("p.faint.listed", `${asked.shortest === undefined ? "Drag above to choose durations" : chosen}${which}`));
  }
  find("#durations .contents").replaceChildren(...parts, ...calls.map((call) => makeListed(call, valuesText(call.values), [])));
});

export function startDurations() {
  watch(() => {
    const chosen = state.shortest < 0 ? {} : { shortest: state.shortest, longest: state.longest };
    if (state.tab === "durations" && state.function >= 0) askDurations({ ...listParameters(), ...chosen });
  });
}
