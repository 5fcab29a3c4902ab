// The trace, and all that the user has chosen. The address bar holds the latter.

import { clamp } from "./format.js";
import { ask } from "./server.js";

/**
 * @typedef {{ pid: number, tid: number, name: string, depth: number, events: number }} Thread
 * @type {{ command_line: string, start_ns: number, end_ns: number, events: number, threads: Thread[], overview: number[],
 *          warnings: string[], why_empty: string | null, samples: number, has_cpu_time: boolean, has_only_samples: boolean }}
 */
export const trace = await ask("api/trace");

const NARROWEST_NS = 40;
const END = Math.max(trace.end_ns, trace.start_ns + NARROWEST_NS);

export const DEFAULTS = Object.freeze({
  // The times in view.
  from: trace.start_ns,
  to: END,
  // The selected times and their thread, as a place in `trace.threads`. -1 is none, or all threads.
  start: -1,
  end: -1,
  thread: -1,
  function: -1,
  search: "",
  weight: trace.samples > 0 ? "cpu" : "time",
  sort: "self",
  tab: "functions",
  // Lists with commas: the path that the flamegraph is zoomed in on, and the threads that show all of their depth.
  root: "",
  deep: "",
});

/** @typedef {{ -readonly [Key in keyof typeof DEFAULTS]: (typeof DEFAULTS)[Key] extends number ? number : string }} State */

/** @type {State} */
export const state = { ...DEFAULTS };

/** @type {(() => void)[]} */
const watchers = [];
let [frame, timer] = [0, 0];

/** `watcher` is called before the next frame is drawn, whenever anything has changed. @param {() => void} watcher */
export function watch(watcher) {
  watchers.push(watcher);
}

export function refresh() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    watchers.forEach((watcher) => watcher());
  });
}

/** @param {Partial<State>} changes */
export function update(changes) {
  Object.assign(state, changes);
  const width = clamp(state.to - state.from, NARROWEST_NS, END - trace.start_ns);
  state.from = clamp(state.from, trace.start_ns, END - width);
  state.to = state.from + width;
  // Browsers limit how often the address may change.
  clearTimeout(timer);
  timer = setTimeout(writeAddress, 120);
  refresh();
}

/** Changes the view in a way that the browser's Back button undoes. @param {Partial<State>} changes */
export function jump(changes) {
  writeAddress();
  history.pushState(null, "");
  update(changes);
}

/** The view that has these times in its middle. @param {number} start @param {number} end */
export function around(start, end) {
  const margin = Math.max((end - start) / 10, NARROWEST_NS / 2);
  return { from: start - margin, to: end + margin };
}

/** What the flamegraph and the table are of: the selection, or else what is in view. */
export function range() {
  const [from, to] = state.start < 0 ? [state.from, state.to] : [state.start, state.end];
  return { from: Math.floor(from), to: Math.ceil(to), threads: state.thread < 0 ? undefined : state.thread };
}

/** The weight in use. An address can ask for one that the trace does not have. */
export function weight() {
  return trace.has_only_samples || (trace.has_cpu_time && state.weight === "cpu") ? "cpu" : "time";
}

function writeAddress() {
  const changed = Object.entries(state).filter(([key, value]) => value !== Reflect.get(DEFAULTS, key));
  const texts = changed.map(([key, value]) => [key, typeof value === "number" ? String(Math.round(value)) : value]);
  history.replaceState(null, "", `#${new URLSearchParams(texts)}`);
}

export function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const entries = Object.entries(DEFAULTS).map(([key, usual]) => {
    const text = given.get(key);
    if (typeof usual === "string") return [key, text ?? usual];
    return [key, text && /^\d+$/.test(text) ? Number(text) : usual];
  });
  update(Object.fromEntries(entries));
}
