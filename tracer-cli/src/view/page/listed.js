// What the two lists of a function's calls have in common.

import { goToListed, isSelected } from "./call.js";
import { activates, button, make } from "./elements.js";
import { duration, moment } from "./format.js";
import { NO_SELECTION, selectedRange, selectors, state, update, watch } from "./state.js";
import { threadName } from "./threads.js";

/** @typedef {{ thread_index: number, depth: number, start_ns: number, end_ns: number, duration_ns: number }} Listed */

/** @type {WeakMap<Element, Listed>} */
const calls = new WeakMap();

export function listParameters() {
  return { ...selectors(), ...selectedRange(), function: state.function };
}

/** The first line of a list, which says what it is of. @param {string} calls @param {import("./server.js").Parameters} asked @param {string} rest */
export function makeScope(calls, { from, to, threads }, rest) {
  if (from === undefined) return make("p.faint", `${calls} in the whole trace${rest}`);
  const where = `the selected ${duration(Number(to) - Number(from))}${threads === undefined ? "" : ` of ${threadName(Number(threads))}`}`;
  const widen = button("Whole trace", "List the calls of the whole trace", () => update(state.row < 0 ? NO_SELECTION : { within: "" }));
  return make("p.faint", `${calls} ending in ${where}${rest} `, widen);
}

/** A click on it takes the timeline to the call. @param {Listed} call @param {string} values @param {HTMLElement[]} lines */
export function makeListed(call, values, lines) {
  const where = make("span.faint", ` at ${moment(call.start_ns, 1e3)} in ${threadName(call.thread_index)} `);
  const first = make("div", make("strong", duration(call.duration_ns)), where, make("span.values", values));
  const box = make("div.call", first, ...lines);
  box.ariaCurrent = String(isSelected(call));
  calls.set(box, call);
  return activates(box, () => goToListed(call));
}

export function startListed() {
  watch(() => {
    for (const box of document.querySelectorAll(".call")) box.ariaCurrent = String(isSelected(/** @type {Listed} */ (calls.get(box))));
  });
}
