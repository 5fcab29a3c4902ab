// The functions that call the selected one in the range, and those that it calls.

import { find, make } from "./elements.js";
import { count, counted, estimate } from "./format.js";
import { formsOf, learn } from "./names.js";
import { describeRange, rangeParameters } from "./profile.js";
import { asker } from "./server.js";
import { state, watch } from "./state.js";
import { makeRow, makeTable, shareCell } from "./table.js";
import { trace } from "./trace.js";

/**
 * @typedef {{ function: number | null, calls: number, total_ns: number }} Neighbour
 * @typedef {import("./names.js").Named & { callers: Neighbour[], callees: Neighbour[], more_callers: number, more_callees: number,
 *            self_ns: number, total_ns: number, sampled: boolean }} Neighbours
 */

const pane = find("#callers");

/** @param {string} noun @param {Neighbour[]} list @param {number} more @param {Neighbours} all */
function makeSide(noun, list, more, { total_ns, sampled }) {
  const rows = list.map((it) => {
    const cells = [shareCell(it.total_ns, total_ns, sampled), make("td", sampled && it.calls === 0 ? "–" : count(it.calls))];
    return makeRow(it.function === null ? ["(no traced caller)"] : formsOf(it.function), it.function ?? undefined, cells);
  });
  const table = makeTable([make("th", noun === "caller" ? "Called by" : "Calls to"), make("th", "Time"), make("th.wide", "Calls")], rows);
  table.id = `${noun}-table`;
  return [table, make("p.faint", more > 0 ? `and ${counted(more, `more ${noun}`)}` : list.length === 0 ? `no ${noun}s` : "")];
}

const askCallers = asker("callers", pane, (/** @type {Neighbours} */ all, asked) => {
  learn(all);
  const kind = { cpu: " on the CPU", wait: " off the CPU" }[String(asked.weight)] ?? "";
  const times = `${estimate(all.total_ns, all.sampled)}${kind}, ${estimate(all.self_ns, all.sampled)} of it in itself`;
  const sides = [...makeSide("caller", all.callers, all.more_callers, all), ...makeSide("callee", all.callees, all.more_callees, all)];
  find("#callers .contents").replaceChildren(make("p.faint", `${times}; of the ${describeRange()}${trace.read < 1 ? ", as far as it has been read" : ""}`), ...sides);
});

export function startCallers() {
  watch(() => {
    if (state.tab === "callers" && state.function >= 0 && trace.read > 0) askCallers({ ...rangeParameters(), function: state.function }, trace.read);
  });
}
