// Which threads the timeline has, in what order, and how much of each.

import { ROW } from "./paint.js";
import { members, state, toggled } from "./state.js";
import { trace } from "./trace.js";

export const [RULER, NAME, HEADING, MARGIN] = [22, 17, 30, 6];
/** With several threads, each shows this many rows until it is opened. */
export const SHALLOW = 12;

/**
 * @import { State } from "./state.js"
 * @import { Thread } from "./trace.js"
 * @typedef {{ thread: number, top: number, rows: number, bottom: number, folded: boolean, pinned: boolean }} Track
 */

/** @type {Record<string, (a: Thread, b: Thread) => number>} */
const ORDERS = {
  name: (a, b) => a.name.localeCompare(b.name, "en", { numeric: true }),
  id: (a, b) => a.pid - b.pid || a.tid - b.tid,
  events: (a, b) => b.events - a.events,
};

/** By its id, or by a part of its name in which `*` stands for anything. @param {Thread} thread @param {string} text */
function isFound({ name, tid, pid }, text) {
  let rest = name.toLowerCase();
  const hasParts = text.toLowerCase().split("*").every((part) => {
    const at = rest.indexOf(part);
    rest = rest.slice(at + part.length);
    return at >= 0;
  });
  return hasParts || text === String(tid) || text === String(pid);
}

/** Idle threads start folded, unless there is no other or the thread has crashed. */
function startFolded() {
  const hasBusy = trace.threads.some((thread) => !thread.idle);
  return trace.threads.map((thread, index) => hasBusy && thread.idle && !trace.crashes.some((crash) => crash.thread_index === index));
}

/** @param {State} view @returns {Track[]} */
function layOut(view) {
  const [deep, folded, pinned, hidden] = [view.deep, view.folded, view.pinned, view.hidden].map((list) => new Set(members(list)));
  const [atFirst, compare] = [startFolded(), Object.hasOwn(ORDERS, view.order) ? ORDERS[view.order] : () => 0];
  const shown = [...trace.threads.keys()].filter((it) => !hidden.has(it) && (pinned.has(it) || isFound(trace.threads[it], view.find.trim())));
  shown.sort((a, b) => Number(pinned.has(b)) - Number(pinned.has(a)) || compare(trace.threads[a], trace.threads[b]));
  let bottom = RULER;
  return shown.map((thread) => {
    const [top, { depth }, isFolded] = [bottom, trace.threads[thread], folded.has(thread) !== atFirst[thread]];
    const isOpen = deep.has(thread) !== (trace.threads.length === 1);
    const rows = isFolded ? 0 : isOpen ? depth : Math.min(depth, SHALLOW);
    bottom += HEADING + rows * ROW + (isFolded ? 2 : MARGIN);
    return { thread, top, rows, bottom, folded: isFolded, pinned: pinned.has(thread) };
  });
}

/** @type {{ key: string, threads: Thread[], tracks: Track[] }} */
let layout = { key: "", threads: [], tracks: [] };

export function tracks() {
  const key = [state.deep, state.folded, state.pinned, state.hidden, state.order, state.find].join(";");
  if (layout.key !== key || layout.threads !== trace.threads) layout = { key, threads: trace.threads, tracks: layOut(state) };
  return layout.tracks;
}

/** Where the part that scrolls begins. Pinned threads scroll too if they would leave it no room. @param {Track[]} all @param {number} height */
export function fixedUntil(all, height) {
  const bottom = all.findLast((track) => track.pinned)?.bottom ?? RULER;
  return bottom <= height - HEADING - 2 * ROW ? bottom : RULER;
}

/**
 * The changes that bring a thread into view, with its calls of one depth.
 * @param {number} thread @param {number} depth @param {number} height That of the timeline.
 */
export function revealing(thread, depth, height) {
  const view = { ...state, hidden: members(state.hidden).filter((it) => it !== thread).join() };
  const own = () => layOut(view).find((track) => track.thread === thread);
  if (!own()) view.find = "";
  if (own()?.folded) view.folded = toggled(view.folded, thread);
  if (depth >= SHALLOW && (own()?.rows ?? 0) <= SHALLOW) view.deep = toggled(view.deep, thread);
  const [{ top } = { top: 0 }, fixed] = [own(), fixedUntil(layOut(view), height)];
  const row = top + HEADING + depth * ROW;
  // The thread's name stays in view, and so must not cover the row.
  if (top >= fixed && (row - view.scroll < fixed + NAME || row + ROW - view.scroll > height)) {
    view.scroll = Math.round(Math.max(top - fixed, row + ROW - fixed - (height - fixed) * 0.7));
  }
  return { hidden: view.hidden, find: view.find, folded: view.folded, deep: view.deep, scroll: view.scroll };
}
