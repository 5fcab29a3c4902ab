// Where each thread is on the timeline, and the spans that the server has sent for those in view.

import { find } from "./elements.js";
import { count, counted, duration, moment, percent } from "./format.js";
import { ROW } from "./paint.js";
import { asker } from "./server.js";
import { DEFAULTS, refresh, state, trace } from "./state.js";

export const [GAPS, MARKS, WAITS, CALLS] = [0, 1, 2, 3];
export const [MIXED, UNFINISHED, UNWOUND, EARLIER, LATER] = [1, 2, 4, 8, 16];
/** The `what` of a sample, which is in the row of waits. */
const SAMPLED = 3;
export const [RULER, HEADING, MARGIN] = [22, 30, 6];
/** With several threads, each shows this many rows until it is opened. */
const SHALLOW = 12;

/**
 * @typedef {{ row: number, start: number, end: number, what: number, count: number, amount: number, flags: number }} Span
 * @typedef {{ thread: number, top: number, rows: number, bottom: number }} Track
 */

/** @type {{ spans: Map<number, Span[]>, names: Record<number, string>, marks: Record<number, string> }} */
export const loaded = { spans: new Map(), names: {}, marks: {} };

/** @type {{ deep?: string, tracks: Track[] }} */
let layout = { tracks: [] };

export function tracks() {
  if (layout.deep !== state.deep) {
    const deep = new Set(state.deep.split(","));
    let bottom = RULER;
    const place = (/** @type {{ depth: number }} */ { depth }, /** @type {number} */ thread) => {
      const [top, isOpen] = [bottom, deep.has(String(thread)) !== (trace.threads.length === 1)];
      const rows = isOpen ? depth : Math.min(depth, SHALLOW);
      bottom += HEADING + rows * ROW + MARGIN;
      return { thread, top, rows, bottom };
    };
    layout = { deep: state.deep, tracks: trace.threads.map(place) };
  }
  return layout.tracks;
}

const askSpans = asker("timeline", find("#timeline"), (/** @type {any} */ { threads, names, marks }) => {
  const read = (/** @type {number[]} */ [row, start, end, what, count, amount, flags]) => ({ row, start, end, what, count, amount, flags });
  loaded.spans = new Map(Object.entries(threads).map(([thread, spans]) => [Number(thread), spans.map(read)]));
  Object.assign(loaded, { names, marks });
  refresh();
});

/** Asks for what is in view and a little more, so that a short drag has something to show. @param {Track[]} visible @param {number} width */
export function load(visible, width) {
  const margin = (state.to - state.from) / 8;
  const [from, to] = [Math.max(DEFAULTS.from, state.from - margin), Math.min(DEFAULTS.to, state.to + margin)];
  const cells = Math.min(8192, Math.ceil((((to - from) / (state.to - state.from)) * width) / 2));
  const [threads, depth] = [visible.map((track) => track.thread).join(), 1 + Math.max(...visible.map((track) => track.rows))];
  if (visible.length > 0 && cells > 0) askSpans({ from: Math.floor(from), to: Math.ceil(to), cells, threads, depth });
}

/** @param {Span} span */
function nameOf({ row, what }) {
  if (row >= CALLS) return loaded.names[what];
  if (row === MARKS) return loaded.marks[what];
  return (row === WAITS ? ["blocked", "preempted", "waiting for the collector", "on the CPU"] : ["events were lost", "not recorded"])[what];
}

/** The lines of a tooltip. @param {Span} span */
export function describe(span) {
  const [name, width] = [nameOf(span), span.end - span.start];
  const at = `at ${moment(span.start, (state.to - state.from) / 10_000)}`;
  if (span.row === GAPS) return [name, ...(span.amount ? [counted(span.amount, "event")] : []), `${duration(width)} ${at}`];
  if (span.count > 1) {
    const noun = span.row === MARKS ? "mark" : span.row === WAITS ? (span.what === SAMPLED ? "sample" : "wait") : "call";
    const title = span.flags & MIXED ? `${counted(span.count, noun)}, such as ${name}` : `${name} × ${count(span.count)}`;
    const fill = span.row === MARKS ? [] : [`${duration(span.amount)} in all, ${percent(span.amount, width)} of this stretch`];
    return [title, ...fill, "Too short to draw one by one. Double-click to zoom in."];
  }
  if (span.row === MARKS) return [`${name} = ${span.amount}`, at];
  /** @type {[number, string][]} */
  const remarks = [
    [EARLIER, "It began before this stretch."],
    [LATER, "It goes on after this stretch."],
    [UNWOUND, "It was left by a jump or an exception."],
    [UNFINISHED, "It had not returned when its thread was last seen."],
  ];
  return [name, `${duration(width)} ${at}`, ...remarks.filter(([flag]) => span.flags & flag).map(([, text]) => text)];
}
