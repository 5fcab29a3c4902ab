// All that the user has chosen. The address bar holds it, and the browser's history holds its earlier values.

import { clamp } from "./format.js";
import { side, trace } from "./trace.js";

export const NARROWEST_NS = 40;
const END = Math.max(trace.end_ns, trace.start_ns + NARROWEST_NS);

export const DEFAULTS = Object.freeze({
  // The times in view, and how many pixels the threads are scrolled by.
  from: trace.start_ns,
  to: END,
  scroll: 0,
  // The selected times, and their thread as a place in `trace.threads`. They are a call's if there is a row too.
  // -1 is none, or all threads.
  start: -1,
  end: -1,
  thread: -1,
  row: -1,
  // The start, end and thread of the range that was selected before the call was.
  within: "",
  function: -1,
  // The durations of the function's calls that are listed.
  shortest: -1,
  longest: -1,
  search: "",
  weight: trace.samples > 0 ? "cpu" : "time",
  sort: "self",
  reverse: 0,
  tab: trace.compared ? "changes" : "functions",
  flame: trace.compared ? "changes" : "down",
  // The path that the flamegraph is zoomed in on.
  root: "",
  // Lists of threads. The first two have those that are not as they start.
  deep: "",
  folded: "",
  pinned: "",
  hidden: "",
  find: "",
  order: "start",
  // Patterns, one on each line.
  focus: "",
  hide: "",
  prune: "",
});

/** @typedef {{ -readonly [Key in keyof typeof DEFAULTS]: (typeof DEFAULTS)[Key] extends number ? number : string }} State */

export const NO_SELECTION = Object.freeze({ start: -1, end: -1, thread: -1, row: -1, within: "", root: "" });
export const TABS = [...(trace.compared ? ["changes"] : []), "functions", "callers", "slowest", "durations", "source"];
export const FLAMES = ["down", "inverted", ...(trace.compared ? ["changes"] : [])];
export const WEIGHTS = [
  ...(trace.has_cpu_time ? ["cpu"] : []),
  ...(trace.has_only_samples ? [] : ["time"]),
  ...(trace.has_waiting && !trace.has_only_samples ? ["wait"] : []),
];

/** What an address may hold, for the keys that cannot take just any number or text. @type {Record<string, (text: string) => boolean>} */
const IS_VALID = {
  thread: (text) => Number(text) < trace.threads.length,
  function: (text) => Number(text) < trace.functions,
  row: (text) => Number(text) < 2 ** 16,
  within: (text) => {
    const [start, end, thread] = text.split(",").map(Number);
    return /^\d{1,18},\d{1,18},(-1|\d+)$/.test(text) && start <= end && thread < trace.threads.length;
  },
  root: (text) => /^\d{1,9}(,\d{1,9})*$/.test(text),
  weight: (text) => WEIGHTS.includes(text),
  sort: (text) => ["name", "self", "total", "wait", "mean", "calls"].includes(text),
  tab: (text) => TABS.includes(text),
  flame: (text) => FLAMES.includes(text),
};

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
  if ((changes.function ?? state.function) !== state.function) Object.assign(state, { shortest: -1, longest: -1 });
  Object.assign(state, changes);
  const width = clamp(state.to - state.from, NARROWEST_NS, END - trace.start_ns);
  state.from = clamp(state.from, trace.start_ns, END - width);
  state.to = state.from + width;
  // Browsers limit how often the address may change.
  clearTimeout(timer);
  timer = setTimeout(writeAddress, 80);
  document.body.ariaBusy = "true";
  refresh();
}

/** Makes the present view one that the browser's Back button returns to. */
export function remember() {
  writeAddress();
  history.pushState(null, "");
}

/** Changes the view in a way that Back undoes. @param {Partial<State>} changes */
export function jump(changes) {
  if (Object.entries(changes).some(([key, value]) => value !== Reflect.get(state, key))) remember();
  update(changes);
}

/** The view that has these times in its middle. @param {number} start @param {number} end */
export function around(start, end) {
  const margin = Math.max((end - start) / 10, NARROWEST_NS / 2);
  return { from: start - margin, to: end + margin };
}

/** The parameters that say which calls of which trace every question is about. */
export function selectors() {
  return { side, focus: state.focus, hide: state.hide, prune: state.prune };
}

/** @param {number} from @param {number} to @param {number} thread */
function asParameters(from, to, thread) {
  return { from: Math.floor(from), to: Math.ceil(to), threads: thread < 0 ? undefined : thread };
}

/** What the flamegraph and the tables are of: the selection, or else what is in view. */
export function range() {
  return state.start < 0 ? asParameters(state.from, state.to, -1) : asParameters(state.start, state.end, state.thread);
}

/** What a function's calls are listed from, if not from the whole trace. Going to one of them must not change that. */
export function selectedRange() {
  if (state.start >= 0 && state.row < 0) return range();
  const [start, end, thread] = state.within.split(",").map(Number);
  return state.within ? asParameters(start, end, thread) : undefined;
}

/** The numbers in a list with commas. @param {string} list */
export function members(list) {
  return list.split(",").filter(Boolean).map(Number);
}

/** The list with a number added, or taken out if it is there. @param {string} list @param {number} number */
export function toggled(list, number) {
  const all = new Set(members(list));
  if (!all.delete(number)) all.add(number);
  return [...all].join();
}

/** The part of an address after `#`. @param {Partial<State>} values */
export function fragment(values) {
  const changed = Object.entries(values).filter(([key, value]) => value !== Reflect.get(DEFAULTS, key));
  return `#${new URLSearchParams(changed.map(([key, value]) => [key, typeof value === "number" ? String(Math.round(value)) : value]))}`;
}

function writeAddress() {
  history.replaceState(null, "", fragment(state));
  document.body.ariaBusy = "false";
}

/** An address may have been cut off or edited, so whatever in it makes no sense is left out. */
export function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const entries = Object.entries(DEFAULTS).map(([key, usual]) => {
    const text = given.get(key);
    if (text === null || IS_VALID[key]?.(text) === false) return [key, usual];
    if (typeof usual === "string") return [key, text];
    return [key, /^\d{1,18}$/.test(text) ? Number(text) : usual];
  });
  const read = /** @type {State} */ (Object.fromEntries(entries));
  if (read.to <= read.from) read.to = DEFAULTS.to;
  if (read.start < 0 || read.end < read.start) Object.assign(read, { start: -1, end: -1, thread: -1 });
  if (read.thread < 0) read.row = -1;
  if (read.shortest < 0 || read.longest < read.shortest) Object.assign(read, { shortest: -1, longest: -1 });
  for (const key of /** @type {const} */ (["focus", "hide", "prune"])) read[key] = read[key].split("\n").filter(Boolean).join("\n");
  update(read);
}
