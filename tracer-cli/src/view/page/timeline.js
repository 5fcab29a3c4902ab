// Draws the threads' calls over time, and says what is at a point.

import { find, findCanvas } from "./elements.js";
import { clamp, count, duration, moment } from "./format.js";
import { ROW, begin, colour, drawBar } from "./paint.js";
import { refresh, state, trace, watch } from "./state.js";
import { CALLS, EARLIER, GAPS, HEADING, LATER, MARKS, MIXED, RULER, UNFINISHED, UNWOUND, WAITS } from "./tracks.js";
import { load, loaded, tracks } from "./tracks.js";

/** @import { Span, Track } from "./tracks.js" */

export const scroller = find("#timeline");
export const canvas = findCanvas("#timeline canvas");
let width = 1;

/** @param {number} time */
function xOf(time) {
  return clamp(((time - state.from) / (state.to - state.from)) * width, -2, width + 10);
}

/** @param {number} x */
export function timeAt(x) {
  return state.from + (x / width) * (state.to - state.from);
}

/** The track, and the span if there is one, at a point of the canvas. @param {number} x @param {number} y */
export function at(x, y) {
  const track = y < RULER ? undefined : tracks().find((track) => y + scroller.scrollTop < track.bottom);
  if (!track) return {};
  const within = y + scroller.scrollTop - track.top;
  const row = within >= HEADING ? CALLS + Math.floor((within - HEADING) / ROW) : within >= HEADING - 8 ? WAITS : MARKS;
  const distance = (/** @type {Span} */ span) => Math.max(xOf(span.start) - x, x - xOf(span.end), 0);
  const nearest = (/** @type {number} */ row) => {
    const near = (loaded.spans.get(track.thread) ?? []).filter((span) => span.row === row && distance(span) < 4);
    return near.sort((a, b) => distance(a) - distance(b)).at(0);
  };
  const span = (row < CALLS + track.rows ? nearest(row) : undefined) ?? nearest(GAPS);
  return { track, span, inHeading: within < HEADING };
}

/** Scrolls a thread into view. @param {number} thread */
export function reveal(thread) {
  const track = tracks()[thread];
  const hidden = track && (track.top - RULER < scroller.scrollTop || track.bottom > scroller.scrollTop + scroller.clientHeight);
  if (hidden) scroller.scrollTop = track.top - RULER;
}

/** @param {CanvasRenderingContext2D} context @param {number} x @param {number} y @param {number} toward */
function drawPoint(context, x, y, toward) {
  context.fill(new Path2D(`M${x} ${y} h${-toward * 5} l${toward * 5} ${ROW / 2} l${-toward * 5} ${ROW / 2 - 1} h${toward * 5} z`));
}

/** @param {CanvasRenderingContext2D} context @param {Span} span @param {number} top */
function drawCall(context, span, top) {
  const [left, right, lone] = [xOf(span.start), xOf(span.end), span.count === 1];
  const merged = lone ? undefined : span.amount / Math.max(1, span.end - span.start);
  const note = lone ? duration(span.end - span.start) : `×${count(span.count)}`;
  const selected = span.what === state.function && !(span.flags & MIXED);
  drawBar(context, { left, right, top, name: loaded.names[span.what], note, merged, selected });
  if (!lone || right - left < 8) return;
  context.fillStyle = colour("back");
  if (span.flags & EARLIER) drawPoint(context, left, top, -1);
  if (span.flags & LATER) drawPoint(context, right, top, 1);
  context.fillStyle = colour(span.flags & UNFINISHED ? "bad" : "preempted");
  if (span.flags & (UNFINISHED | UNWOUND)) context.fillRect(right - 4, top, 3, ROW - 1);
}

/** @param {CanvasRenderingContext2D} context @param {Span} span @param {number} top @param {number} height */
function drawGap(context, span, top, height) {
  // Of a thread's overwritten beginning only the end is known, so its shade fades in.
  const [right, hasStart, shade] = [xOf(span.end), span.start < span.end, colour(span.amount ? "bad" : "faint")];
  const left = hasStart ? xOf(span.start) : Math.max(0, right - 200);
  const fade = context.createLinearGradient(right - 200, 0, right, 0);
  fade.addColorStop(0, `${shade}00`);
  fade.addColorStop(1, shade);
  [context.fillStyle, context.globalAlpha] = [hasStart ? shade : fade, 0.14];
  context.fillRect(left, top, right - left, height);
  [context.fillStyle, context.globalAlpha] = [shade, 1];
  context.fillRect(right - 1, top, 2, height);
  const text = span.amount ? `${count(span.amount)} events lost` : "not recorded";
  if (context.measureText(text).width + 12 < right - left) context.fillText(text, left + 6, top + HEADING + ROW / 2);
}

/** @param {CanvasRenderingContext2D} context @param {Track} track */
function drawTrack(context, track) {
  const [top, thread] = [track.top - scroller.scrollTop, trace.threads[track.thread]];
  context.fillStyle = colour("panel");
  context.fillRect(0, top, width, HEADING - 2);
  for (const span of loaded.spans.get(track.thread) ?? []) {
    if (span.end < state.from || span.start > state.to) continue;
    const [left, right, depth] = [xOf(span.start), xOf(span.end), span.row - CALLS];
    if (span.row === GAPS) {
      drawGap(context, span, top, track.bottom - track.top);
    } else if (span.row === MARKS) {
      context.fillStyle = colour("mark");
      const y = top + HEADING - 11;
      if (span.count > 1) context.fillRect(left, y, Math.max(1, right - left), 2);
      else context.fill(new Path2D(`M${left - 3.5} ${y - 3} h7 l-3.5 5 z`));
    } else if (span.row === WAITS) {
      context.fillStyle = colour(["wait", "preempted", "bad", "sampled"][span.what]);
      context.globalAlpha = 0.3 + 0.7 * Math.min(1, span.amount / Math.max(1, span.end - span.start));
      context.fillRect(left, top + HEADING - 6, Math.max(1, right - left), 4);
      context.globalAlpha = 1;
    } else if (depth < track.rows) {
      drawCall(context, span, top + HEADING + depth * ROW);
    } else if (depth === track.rows) {
      context.fillStyle = colour("faint");
      context.fillRect(left, top + HEADING + depth * ROW, Math.max(1, right - left), 2);
    }
  }
  const deeper = track.rows < thread.depth ? `  ▸ ${count(thread.depth - track.rows)} deeper` : "";
  const ids = thread.pid === thread.tid ? `process ${thread.pid}` : `thread ${thread.tid} of ${thread.pid}`;
  context.fillStyle = colour(track.thread === state.thread ? "accent" : "text");
  context.fillText(thread.name, 6, top + 8);
  context.fillStyle = colour("faint");
  context.fillText(ids + deeper, 14 + context.measureText(thread.name).width, top + 8);
}

/** Round times, about 130 pixels apart. */
function ticks() {
  const wanted = Math.max(1, ((state.to - state.from) * 130) / width);
  const power = 10 ** Math.floor(Math.log10(wanted));
  const step = power * ([1, 2, 5].find((factor) => power * factor >= wanted) ?? 10);
  const first = Math.ceil(state.from / step);
  return { step, times: Array.from({ length: Math.floor(state.to / step) - first + 1 }, (_, index) => (first + index) * step) };
}

/** @param {CanvasRenderingContext2D} context @param {number} height */
function drawSelection(context, height) {
  const [left, right, track] = [xOf(state.start), xOf(state.end), tracks()[state.thread]];
  const [top, bottom] = track ? [track.top - scroller.scrollTop, track.bottom - scroller.scrollTop] : [RULER, height];
  [context.fillStyle, context.globalAlpha] = [colour("accent"), 0.08];
  context.fillRect(left, top, right - left, bottom - top);
  context.globalAlpha = 1;
  for (const x of [left, right]) context.fillRect(x - 0.5, top, 1, bottom - top);
}

function draw() {
  const [height, all] = [scroller.clientHeight, tracks()];
  find("#scroll-room").style.height = `${Math.max(0, (all.at(-1)?.bottom ?? 0) - height)}px`;
  const { context, width: drawn } = begin(canvas, height);
  width = drawn;
  const visible = all.filter((track) => track.bottom > scroller.scrollTop && track.top < scroller.scrollTop + height);
  load(visible, width);

  const { step, times } = ticks();
  [context.fillStyle, context.globalAlpha] = [colour("line"), 0.6];
  times.forEach((time) => context.fillRect(Math.round(xOf(time)), 0, 1, height));
  context.globalAlpha = 1;
  visible.forEach((track) => drawTrack(context, track));
  if (state.start >= 0) drawSelection(context, height);
  context.fillStyle = colour("back");
  context.fillRect(0, 0, width, RULER);
  context.fillStyle = colour("faint");
  for (const time of times) {
    context.fillRect(Math.round(xOf(time)), RULER - 6, 1, 6);
    context.fillText(moment(time, step), xOf(time) + 4, RULER / 2);
  }
}

export function startTimeline() {
  watch(draw);
  scroller.addEventListener("scroll", refresh);
  new ResizeObserver(refresh).observe(scroller);
  requestAnimationFrame(() => reveal(state.thread));
}
