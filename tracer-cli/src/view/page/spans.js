// The spans that the server has sent for the threads in view, and what each means.

import { find } from "./elements.js";
import { count, counted, duration, moment, percent } from "./format.js";
import { formsOf, learn, placeOf, readable } from "./names.js";
import { asker } from "./server.js";
import { DEFAULTS, refresh, selectors, state } from "./state.js";
import { trace } from "./trace.js";

export const [GAPS, MARKS, WAITS, CALLS] = [0, 1, 2, 3];
export const [MIXED, UNFINISHED, UNWOUND, EARLIER, LATER] = [1, 2, 4, 8, 16];
/** The `what` of a sample, which is in the row of waits, and that of a gap that is only not read yet. */
const [SAMPLED, NOT_READ] = [3, 2];

/**
 * @import { Named } from "./names.js"
 * @import { Track } from "./tracks.js"
 * @typedef {{ row: number, start: number, end: number, what: number, count: number, amount: number, flags: number }} Span
 * @typedef {{ arguments: string | null, result: string | null, marks: { name: string, value: string }[] }} Values
 * @typedef {Named & { call: { thread_index: number, span: number[], values: Values } | null }} CallAnswer
 */

/** By row and `what`: the name and the colour of all that is not a call. */
const KINDS = [
  [["events were lost", "bad"], ["not recorded", "faint"], ["not read yet", "accent"]],
  [["mark", "mark"]],
  [["blocked", "wait"], ["preempted", "preempted"], ["waiting for the collector", "bad"], ["on the CPU", "sampled"]],
];

/** `matches` has the functions that the search matches, if there is one. @type {{ spans: Map<number, Span[]>, marks: Record<number, string>, matches?: Set<number> }} */
export const loaded = { spans: new Map(), marks: {} };

/** @param {Span} span */
export function kindOf({ row, what }) {
  const [name, colour] = KINDS[row][row === MARKS ? 0 : what];
  return { name, colour };
}

/** @param {number[]} numbers @returns {Span} */
export function readSpan([row, start, end, what, count, amount, flags]) {
  return { row, start, end, what, count, amount, flags };
}

const askSpans = asker("timeline", find("#timeline"), (/** @type {Named & { threads: Record<number, number[][]>, marks: Record<number, string> }} */ answer) => {
  learn(answer);
  loaded.spans = new Map(Object.entries(answer.threads).map(([thread, spans]) => [Number(thread), spans.map(readSpan)]));
  [loaded.marks, loaded.matches] = [answer.marks, answer.matches && new Set(answer.matches)];
  refresh();
});

/** Asks for what is in view and a little more, so that a short drag has something to show. @param {Track[]} visible @param {number} width */
export function load(visible, width) {
  const margin = (state.to - state.from) / 8;
  const [from, to] = [Math.max(DEFAULTS.from, state.from - margin), Math.min(DEFAULTS.to, state.to + margin)];
  const cells = Math.min(8192, Math.ceil((((to - from) / (state.to - state.from)) * width) / 2));
  const [threads, depth] = [visible.map((track) => track.thread).join(), 1 + Math.max(...visible.map((track) => track.rows))];
  const times = { from: Math.floor(from), to: Math.ceil(to) };
  if (visible.length === 0 || cells === 0 || trace.read === 0) return;
  askSpans({ ...selectors(), ...times, cells, threads, depth, search: state.search, partial: true }, trace.read);
}

/** Such as `(fd=3) = 7, request = 12`. @param {Values} values */
export function valuesText(values) {
  const call = [values.arguments === null ? "" : `(${values.arguments})`, values.result === null ? "" : `= ${values.result}`].join(" ").trim();
  return [call, ...values.marks.map((mark) => `${mark.name} = ${mark.value}`)].filter(Boolean).join(", ");
}

/** Returns a function that gives a call's values as text, once the server has sent them. @param {HTMLElement} element */
export function valuesAsker(element) {
  let known = { key: "", text: "" };
  const askCall = asker("call", element, (/** @type {CallAnswer} */ { call }, asked) => {
    known = { key: JSON.stringify(asked), text: call ? valuesText(call.values) : "" };
    refresh();
  });
  return (/** @type {number} */ thread, /** @type {{ row: number, start: number, end: number }} */ { row, start, end }) => {
    const parameters = { ...selectors(), threads: thread, row, from: start, to: end };
    if (trace.read === 1) askCall(parameters);
    return known.key === JSON.stringify(parameters) ? known.text : "";
  };
}

const valuesUnderPointer = valuesAsker(find("#tooltip"));

/** @param {Span} span */
function nameOf(span) {
  if (span.row >= CALLS) return readable(formsOf(span.what));
  return span.row === MARKS ? loaded.marks[span.what] : kindOf(span).name;
}

/** The lines of a tooltip. @param {Span} span @param {number} thread */
export function describe(span, thread) {
  const [name, width] = [nameOf(span), span.end - span.start];
  const at = `at ${moment(span.start, (state.to - state.from) / 10_000)}`;
  const place = span.row >= CALLS && !(span.flags & MIXED) ? placeOf(span.what) : "";
  if (span.row === GAPS) {
    const extent = span.count > 1 ? `${counted(span.count, "gap")} within ${duration(width)} ${at}` : width > 0 ? `${duration(width)} ${at}` : at;
    return [name, span.amount ? counted(span.amount, "event") : "", span.what === NOT_READ ? "The server is still reading the trace." : extent];
  }
  if (span.count > 1) {
    const noun = span.row === MARKS ? "mark" : span.row === WAITS ? (span.what === SAMPLED ? "sample" : "wait") : "call";
    const title = span.flags & MIXED ? `${counted(span.count, noun)}, such as ${name}` : `${name} × ${count(span.count)}`;
    const fill = span.row === MARKS ? "" : `${duration(span.amount)} in all, ${percent(span.amount, width)} of this stretch`;
    return [title, place, fill, "Too short to draw one by one. Double-click to zoom in."];
  }
  if (span.row === MARKS) return [`${name} = ${span.amount}`, at];
  /** @type {[number, string][]} */
  const remarks = [
    [EARLIER, "It began before this stretch."],
    [LATER, "It goes on after this stretch."],
    [UNWOUND, "It was left by a jump or an exception."],
    [UNFINISHED, "It had not returned when its thread was last seen."],
  ];
  const values = span.row >= CALLS ? valuesUnderPointer(thread, span) : "";
  return [name, values, place, `${duration(width)} ${at}`, ...remarks.filter(([flag]) => span.flags & flag).map(([, text]) => text)];
}
