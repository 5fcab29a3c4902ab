// What the mouse and the keys do to the timeline.

import { drags, find, tooltip } from "./elements.js";
import { clamp } from "./format.js";
import { DEFAULTS, around, jump, state, update } from "./state.js";
import { at, canvas, scroller, timeAt } from "./timeline.js";
import { CALLS, MIXED, RULER, describe } from "./tracks.js";

/** Where the pointer is, as a part of the width. Keys zoom there too. */
let pointer = 0.5;

export const NO_SELECTION = { start: -1, end: -1, thread: -1, root: "" };

/** @param {number} factor Above 1 shows more. */
function zoom(factor) {
  const width = state.to - state.from;
  const wanted = clamp(width * factor, Math.min(width, 40), DEFAULTS.to - DEFAULTS.from);
  const from = state.from + (width - wanted) * pointer;
  update({ from, to: from + wanted });
}

/** @param {number} part Of the width. */
function pan(part) {
  const shift = (state.to - state.from) * part;
  update({ from: state.from + shift, to: state.to + shift });
}

function fit() {
  if (state.start >= 0) jump(around(state.start, state.end));
}

export function reset() {
  jump({ from: DEFAULTS.from, to: DEFAULTS.to, ...NO_SELECTION });
}

/** @param {WheelEvent} event */
function wheel(event) {
  event.preventDefault();
  const [x, y] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode === 0 ? 1 : 30));
  pointer = event.offsetX / canvas.clientWidth;
  if (event.shiftKey) scroller.scrollTop += x + y;
  else if (Math.abs(x) > Math.abs(y)) pan(x / canvas.clientWidth);
  else zoom(Math.exp(clamp(y * (event.ctrlKey ? 0.01 : 0.003), -1, 1)));
}

/** @param {PointerEvent} down */
function startDrag(down) {
  const [{ from, to }, first, top] = [state, timeAt(down.offsetX), scroller.scrollTop];
  return (/** @type {PointerEvent} */ move) => {
    if (down.shiftKey || down.offsetY < RULER) {
      const time = clamp(timeAt(move.offsetX), from, to);
      return update({ ...NO_SELECTION, start: Math.min(first, time), end: Math.max(first, time) });
    }
    const shift = ((down.clientX - move.clientX) / canvas.clientWidth) * (to - from);
    scroller.scrollTop = top + down.clientY - move.clientY;
    return update({ from: from + shift, to: to + shift });
  };
}

/** @param {PointerEvent} event */
function click(event) {
  const { track, span, inHeading } = at(event.offsetX, event.offsetY);
  if (track && inHeading && (!span || event.offsetX < 300)) {
    const deep = new Set(state.deep.split(",").filter(Boolean));
    if (!deep.delete(String(track.thread))) deep.add(String(track.thread));
    update({ deep: [...deep].join() });
  } else if (track && span) {
    const named = span.row >= CALLS && !(span.flags & MIXED);
    update({ start: span.start, end: span.end, thread: track.thread, root: "", ...(named && { function: span.what }) });
  } else {
    update(NO_SELECTION);
  }
}

/** @param {PointerEvent} event */
function hover(event) {
  const { span } = event.buttons ? { span: undefined } : at(event.offsetX, event.offsetY);
  pointer = clamp(event.offsetX / canvas.clientWidth, 0, 1);
  canvas.style.cursor = event.buttons ? "grabbing" : span ? "pointer" : event.offsetY < RULER ? "col-resize" : "grab";
  tooltip(event, span && describe(span));
}

/** @type {[string[], () => void][]} */
const KEYS = [
  [["w", "+", "="], () => zoom(2 / 3)],
  [["s", "-"], () => zoom(3 / 2)],
  [["a", "arrowleft"], () => pan(-0.15)],
  [["d", "arrowright"], () => pan(0.15)],
  [["arrowup"], () => scroller.scrollBy(0, -60)],
  [["arrowdown"], () => scroller.scrollBy(0, 60)],
  [["f"], fit],
  [["0", "home"], reset],
  [["/"], () => find("#search").focus()],
  [["escape"], () => update({ ...NO_SELECTION, function: -1, search: "" })],
];

/** @param {KeyboardEvent} event */
function press(event) {
  const action = KEYS.find(([keys]) => keys.includes(event.key.toLowerCase()))?.[1];
  const isOthers = event.ctrlKey || event.metaKey || event.altKey || document.querySelector("input:focus, :popover-open");
  if (action && !isOthers) {
    event.preventDefault();
    action();
  }
}

export function startGestures() {
  drags(canvas, startDrag, click);
  canvas.addEventListener("wheel", wheel, { passive: false });
  canvas.addEventListener("dblclick", fit);
  canvas.addEventListener("pointermove", hover);
  canvas.addEventListener("pointerleave", (event) => {
    pointer = 0.5;
    tooltip(event);
  });
  addEventListener("keydown", press);
}
