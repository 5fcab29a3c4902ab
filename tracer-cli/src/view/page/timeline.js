// Draws the threads' calls over time, and says what is at a point.

import { drawArrows, linkAt, linkKinds, loadArrows } from "./arrows.js";
import { fill, find, findCanvas, hovers, make } from "./elements.js";
import { clamp, count, duration, moment } from "./format.js";
import { formsOf } from "./names.js";
import { ROW, begin, colour, drawBar } from "./paint.js";
import { CALLS, EARLIER, GAPS, LATER, MARKS, MIXED, UNFINISHED, UNWOUND, WAITS, describe, kindOf, load, loaded } from "./spans.js";
import { refresh, state, update, watch } from "./state.js";
import { placeLabels } from "./threads.js";
import { trace } from "./trace.js";
import { HEADING, RULER, fixedUntil, tracks } from "./tracks.js";

/**
 * @import { Span } from "./spans.js"
 * @import { Track } from "./tracks.js"
 */

export const scroller = find("#timeline");
export const canvas = findCanvas("#timeline canvas");
let [width, fixed] = [1, RULER];
/** The tracks in view, with their places on the canvas. The pinned come first. @type {Track[]} */
export let visible = [];
/** Where the last drawing has left the scroll bar, which tells the user's scrolling from ours. */
let scrolledTo = 0;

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
  const track = y < RULER ? undefined : visible.find((track) => y < track.bottom);
  if (!track) return {};
  const within = y - track.top;
  const row = within >= HEADING ? CALLS + Math.floor((within - HEADING) / ROW) : within >= HEADING - 8 ? WAITS : MARKS;
  const distance = (/** @type {Span} */ span) => Math.max(xOf(span.start) - x, x - xOf(span.end), 0);
  const nearest = (/** @type {number} */ row) => {
    const near = (loaded.spans.get(track.thread) ?? []).filter((span) => span.row === row && isInView(span) && distance(span) < 4);
    return near.sort((a, b) => distance(a) - distance(b)).at(0);
  };
  return { track, span: (row < CALLS + track.rows ? nearest(row) : undefined) ?? nearest(GAPS) };
}

/** @param {Span} span */
export function isInView(span) {
  return span.end >= state.from && span.start <= state.to;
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
  const [selected, dimmed] = [span.what === state.function && !(span.flags & MIXED), loaded.matches?.has(span.what) === false];
  drawBar(context, { left, right, top, forms: formsOf(span.what), note, merged, selected, dimmed });
  if (!lone || right - left < 8) return;
  context.fillStyle = colour("back");
  if (span.flags & EARLIER) drawPoint(context, left, top, -1);
  if (span.flags & LATER) drawPoint(context, right, top, 1);
  context.fillStyle = colour(span.flags & UNFINISHED ? "bad" : "preempted");
  if (span.flags & (UNFINISHED | UNWOUND)) context.fillRect(right - 4, top, 3, ROW - 1);
}

/** @param {CanvasRenderingContext2D} context @param {Span} span @param {Track} track */
function drawGap(context, span, { thread, top, bottom, folded }) {
  const [right, shade] = [xOf(span.end), colour(kindOf(span).colour)];
  // Of a thread's overwritten beginning only the end is known, so its shade fades in.
  const fadesIn = span.amount > 0 && span.end <= trace.threads[thread].start_ns;
  const left = fadesIn ? Math.max(0, right - 200) : xOf(span.start);
  const fade = context.createLinearGradient(right - 200, 0, right, 0);
  fade.addColorStop(0, `${shade}00`);
  fade.addColorStop(1, shade);
  [context.fillStyle, context.globalAlpha] = [fadesIn ? fade : shade, 0.14];
  // Several gaps that were merged have recorded calls between them.
  if (span.count === 1) context.fillRect(left, top, right - left, bottom - top);
  [context.fillStyle, context.globalAlpha] = [shade, 1];
  context.fillRect(right - 1, top, 1, bottom - top);
  const text = span.amount ? `${count(span.amount)} events lost` : kindOf(span).name;
  if (!folded && context.measureText(text).width + 12 < right - left) context.fillText(text, left + 6, top + HEADING + ROW / 2);
}

/** @param {CanvasRenderingContext2D} context @param {Track} track @param {number} height */
function drawTrack(context, track, height) {
  const { top, rows } = track;
  context.fillStyle = colour("panel");
  context.fillRect(0, top, width, HEADING - 2);
  for (const span of (loaded.spans.get(track.thread) ?? []).filter(isInView)) {
    const [left, right, depth] = [xOf(span.start), xOf(span.end), span.row - CALLS];
    const y = top + HEADING + depth * ROW;
    if (span.row === GAPS) {
      drawGap(context, span, track);
    } else if (span.row === MARKS) {
      context.fillStyle = colour("mark");
      if (span.count > 1) context.fillRect(left, top + HEADING - 12, Math.max(3, right - left), 3);
      else context.fill(new Path2D(`M${left - 3.5} ${top + HEADING - 13} h7 l-3.5 5 z`));
    } else if (span.row === WAITS) {
      context.fillStyle = colour(kindOf(span).colour);
      context.globalAlpha = 0.3 + 0.7 * Math.min(1, span.amount / Math.max(1, span.end - span.start));
      context.fillRect(left, top + HEADING - 7, Math.max(1, right - left), 5);
      context.globalAlpha = 1;
    } else if (depth < rows) {
      if (y > 0 && y < height) drawCall(context, span, y);
    } else if (depth === rows) {
      context.fillStyle = colour("faint");
      context.fillRect(left, track.folded ? y - 2 : y, Math.max(1, right - left), 2);
    }
  }
  if (state.start >= 0 && (state.thread < 0 || state.thread === track.thread)) drawSelection(context, track);
  for (const crash of trace.crashes.filter((crash) => crash.thread_index === track.thread)) {
    const x = xOf(Math.min(crash.time_ns, trace.end_ns));
    context.fillStyle = colour("bad");
    context.fillRect(x - 2, top, 2, track.bottom - top);
    if (x <= width + 1) context.fillText(crash.signal, x - 6 - context.measureText(crash.signal).width, top + 9);
  }
}

/** @param {CanvasRenderingContext2D} context @param {Track} track */
function drawSelection(context, { top, bottom, rows }) {
  const [left, right] = [xOf(state.start), xOf(state.end)];
  [context.fillStyle, context.globalAlpha] = [colour("accent"), 0.08];
  context.fillRect(left, top, right - left, bottom - top);
  context.globalAlpha = state.row < 0 ? 1 : 0.4;
  for (const x of [left, right]) context.fillRect(x - 0.5, top, 1, bottom - top);
  context.globalAlpha = 1;
  if (state.row >= CALLS && state.row - CALLS < rows) {
    [context.strokeStyle, context.lineWidth] = [colour("text"), 2];
    context.strokeRect(left, top + HEADING + (state.row - CALLS) * ROW, Math.max(2, right - left - 1), ROW - 1);
  }
}

/** Round times, about 130 pixels apart. */
function ticks() {
  const wanted = Math.max(1, ((state.to - state.from) * 130) / width);
  const power = 10 ** Math.floor(Math.log10(wanted));
  const step = power * ([1, 2, 5].find((factor) => power * factor >= wanted) ?? 10);
  const first = Math.ceil(state.from / step);
  return { step, times: Array.from({ length: Math.floor(state.to / step) - first + 1 }, (_, index) => (first + index) * step) };
}

/** Says what the colours in view mean, of all that is not a call. */
function showLegend() {
  const spans = visible.flatMap((track) => loaded.spans.get(track.thread) ?? []).filter((span) => span.row < CALLS && isInView(span));
  const kinds = [...new Map(spans.map(kindOf).map(({ name, colour }) => [name, colour])), ...linkKinds()].sort();
  fill(find("#legend"), kinds, () =>
    kinds.map(([name, colour]) => {
      const swatch = make("span.swatch");
      swatch.style.background = `var(--${colour})`;
      return make("span", swatch, name);
    }),
  );
}

/** @param {number} height */
function placeTracks(height) {
  const all = tracks();
  find("#scroll-room").style.height = `${Math.max(0, (all.at(-1)?.bottom ?? 0) - height)}px`;
  followScrollBar();
  if (scroller.scrollTop !== state.scroll) scroller.scrollTop = state.scroll;
  [scrolledTo, fixed] = [scroller.scrollTop, fixedUntil(all, height)];
  const moved = all.filter((track) => track.top >= fixed && track.bottom - scrolledTo > fixed && track.top - scrolledTo < height);
  const shift = Math.round(scrolledTo);
  visible = [...all.filter((track) => track.top < fixed), ...moved.map((track) => ({ ...track, top: track.top - shift, bottom: track.bottom - shift }))];
}

/** The browser also moves it, to its end, when the threads have become too few for where it was. */
function followScrollBar() {
  const isForced = scroller.scrollTop < scrolledTo && scroller.scrollTop + scroller.clientHeight >= scroller.scrollHeight - 1;
  if (scroller.scrollTop !== scrolledTo && !isForced) update({ scroll: scroller.scrollTop });
  scrolledTo = scroller.scrollTop;
}

/** @param {number} pixels */
export function scrollBy(pixels) {
  const most = scroller.scrollHeight - scroller.clientHeight;
  update({ scroll: clamp(Math.min(state.scroll, most) + pixels, 0, most) });
}

function draw() {
  const height = scroller.clientHeight;
  const { context, width: drawn } = begin(canvas, height);
  width = drawn;
  placeTracks(height);
  load(visible, width);
  loadArrows(visible, width);

  const { step, times } = ticks();
  const clear = (/** @type {number} */ until) => {
    context.fillStyle = colour("back");
    context.fillRect(0, 0, width, until);
    [context.fillStyle, context.globalAlpha] = [colour("line"), 0.6];
    times.forEach((time) => context.fillRect(Math.round(xOf(time)), RULER, 1, until - RULER));
    context.globalAlpha = 1;
  };
  const isFixed = (/** @type {Track} */ track) => track.pinned && fixed > RULER;
  clear(height);
  visible.filter((track) => !isFixed(track)).forEach((track) => drawTrack(context, track, height));
  clear(fixed);
  visible.filter(isFixed).forEach((track) => drawTrack(context, track, height));
  context.save();
  context.clip(new Path2D(`M0 ${RULER} h${width} V${height} H0 z`));
  drawArrows(context, visible.filter((track) => isFixed(track) || track.top + HEADING > fixed), width, height);
  context.restore();
  context.fillStyle = colour("faint");
  if (fixed > RULER) context.fillRect(0, fixed - 1, width, 1);
  if (visible.length === 0) context.fillText("No thread is left to show.", 12, RULER + ROW);
  for (const time of times) {
    context.fillRect(Math.round(xOf(time)), RULER - 6, 1, 6);
    context.fillText(moment(time, step), xOf(time) + 4, RULER / 2);
  }
  placeLabels(visible, (track) => (isFixed(track) ? RULER : fixed));
  showLegend();
}

export function startTimeline() {
  watch(draw);
  watch(
    hovers(canvas, (x, y) => {
      const { track, span } = at(x, y);
      return linkAt(x, y)?.lines ?? (span && describe(span, track.thread));
    }),
  );
  scroller.addEventListener("scroll", refresh);
  new ResizeObserver(refresh).observe(scroller);
}
