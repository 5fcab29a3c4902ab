// What the mouse does to the timeline, and the zooming that keys do too.

import { linkAt } from "./arrows.js";
import { selecting } from "./call.js";
import { drags, pointIn } from "./elements.js";
import { clamp } from "./format.js";
import { openMenu } from "./menu.js";
import { CALLS, MIXED } from "./spans.js";
import { DEFAULTS, NARROWEST_NS, NO_SELECTION, around, jump, remember, state, update } from "./state.js";
import { at, canvas, scrollBy, scroller, timeAt } from "./timeline.js";
import { RULER, revealing } from "./tracks.js";

/** Turns of the wheel that are closer than this are one zoom, which Back undoes as a whole. */
const WHEEL_PAUSE_MS = 500;

/** Where the pointer is, as a part of the width. Keys zoom there too. */
let pointer = 0.5;
let lastWheel = -Infinity;

/** The view after a zoom. @param {number} factor Above 1 shows more. */
export function zoomed(factor) {
  const width = state.to - state.from;
  const wanted = clamp(width * factor, Math.min(width, NARROWEST_NS), DEFAULTS.to - DEFAULTS.from);
  const from = state.from + (width - wanted) * pointer;
  return { from, to: from + wanted };
}

/** @param {number} part Of the width. */
export function panned(part) {
  const shift = clamp((state.to - state.from) * part, DEFAULTS.from - state.from, DEFAULTS.to - state.to);
  return { from: state.from + shift, to: state.to + shift };
}

export function fit() {
  if (state.start >= 0) jump(around(state.start, state.end));
}

export function reset() {
  jump({ from: DEFAULTS.from, to: DEFAULTS.to, ...NO_SELECTION });
}

/** @param {WheelEvent} event */
function wheel(event) {
  event.preventDefault();
  const [x, y] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode === 0 ? 1 : 30));
  if (event.shiftKey) return scrollBy(x + y);
  pointer = pointIn(canvas, event).x / canvas.clientWidth;
  const change = event.timeStamp - lastWheel > WHEEL_PAUSE_MS ? jump : update;
  lastWheel = event.timeStamp;
  return change(Math.abs(x) > Math.abs(y) ? panned(x / canvas.clientWidth) : zoomed(Math.exp(clamp(y * (event.ctrlKey ? 0.01 : 0.003), -1, 1))));
}

/** @param {PointerEvent} down */
function startDrag(down) {
  const [{ from, to }, { x, y }, top] = [state, pointIn(canvas, down), scroller.scrollTop];
  const first = timeAt(x);
  remember();
  return (/** @type {PointerEvent} */ move) => {
    if (down.shiftKey || y < RULER) {
      const time = clamp(timeAt(pointIn(canvas, move).x), from, to);
      return update({ ...NO_SELECTION, start: Math.round(Math.min(first, time)), end: Math.round(Math.max(first, time)) });
    }
    const shift = ((down.clientX - move.clientX) / canvas.clientWidth) * (to - from);
    const scroll = clamp(top + down.clientY - move.clientY, 0, scroller.scrollHeight - scroller.clientHeight);
    return update({ from: from + shift, to: to + shift, scroll });
  };
}

/** @param {MouseEvent} event */
function under(event) {
  const { x, y } = pointIn(canvas, event);
  const { track, span } = at(x, y);
  return { track, span, named: span && span.row >= CALLS && !(span.flags & MIXED) ? span.what : undefined };
}

/** @param {PointerEvent} event @param {boolean} dragged */
function click(event, dragged) {
  if (dragged) return;
  const { track, span, named } = under(event);
  const { x, y } = pointIn(canvas, event);
  const other = linkAt(x, y)?.other;
  if (other && other.thread_index !== null) {
    const { thread_index: thread, start_ns: start, end_ns: end } = other;
    jump({ ...NO_SELECTION, thread, start, end, ...revealing(thread, 0, scroller.clientHeight) });
  } else if (!track || !span) update(NO_SELECTION);
  else if (span.row >= CALLS && span.count === 1) update(selecting(track.thread, span));
  else update({ ...NO_SELECTION, start: span.start, end: span.end, thread: track.thread, function: named ?? state.function });
}

export function startGestures() {
  drags(canvas, startDrag, click);
  scroller.addEventListener("wheel", wheel, { passive: false });
  canvas.addEventListener("dblclick", fit);
  canvas.addEventListener("contextmenu", (event) => openMenu(event, under(event).named));
  canvas.addEventListener("pointermove", (event) => (pointer = clamp(pointIn(canvas, event).x / canvas.clientWidth, 0, 1)));
  canvas.addEventListener("pointerleave", () => (pointer = 0.5));
}
