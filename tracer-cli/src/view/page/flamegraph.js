// The merged stacks of the range, with the outermost calls at the top as on the timeline.

import { find, findCanvas, tooltip } from "./elements.js";
import { counted, duration, percent } from "./format.js";
import { ROW, begin, colour, drawBar } from "./paint.js";
import { refresh, state, update, watch } from "./state.js";

/**
 * @typedef {{ depth: number, offset_ns: number, total_ns: number, self_ns: number, calls: number, function: number | null }} Frame
 * @typedef {{ total_ns: number, flame: Frame[], names: Record<number, string> }} Flame
 */

const canvas = findCanvas("#flamegraph canvas");
/** @type {Flame} */
let shown = { total_ns: 0, flame: [], names: {} };
/** @type {{ frame: Frame, left: number, right: number }[]} */
let bars = [];
/** How many frames at the top are the path that it is zoomed in on. */
let zoomed = 0;

/** @param {Flame} flame */
export function showFlame(flame) {
  const path = state.root.split(",").filter(Boolean).map(Number);
  const differs = path.findIndex((id, depth) => flame.flame[depth]?.function !== id || flame.flame[depth].depth !== depth);
  [shown, zoomed] = [flame, differs < 0 ? path.length : differs];
  refresh();
}

/** @param {Frame} frame */
function nameOf(frame) {
  return frame.function === null ? "" : shown.names[frame.function];
}

function draw() {
  const rows = shown.flame.reduce((rows, frame) => Math.max(rows, frame.depth + 1), 1);
  const { context, width } = begin(canvas, (rows + 1) * ROW + 4);
  const scale = width / Math.max(1, zoomed ? shown.flame[zoomed - 1].total_ns : shown.total_ns);
  bars = shown.flame.map((frame) => {
    const left = frame.offset_ns * scale;
    return { frame, left, right: Math.min(width, left + frame.total_ns * scale) };
  });
  const all = shown.total_ns ? `all ${duration(shown.total_ns)}` : "no traced call is in this range";
  context.fillStyle = colour("faint");
  context.fillText(zoomed ? `◂ ${all}` : all, 5, ROW / 2 + 1);
  for (const { frame, left, right } of bars) {
    const [top, merged] = [(frame.depth + 1) * ROW, frame.function === null ? 1 : undefined];
    const note = frame.function === null ? undefined : percent(frame.total_ns, shown.total_ns);
    drawBar(context, { left, right, top, name: nameOf(frame), note, merged, selected: frame.function === state.function });
  }
}

/** The frames at a point and above it, outermost first. @param {MouseEvent} event */
function pathAt({ offsetX: x, offsetY: y }) {
  const depth = Math.floor(y / ROW) - 1;
  const path = bars.filter((bar) => bar.frame.depth <= depth && bar.left <= x && x < bar.right).map((bar) => bar.frame);
  return path.length === depth + 1 ? path : [];
}

/** @param {Frame} frame */
function describe(frame) {
  const time = `${duration(frame.total_ns)}, ${percent(frame.total_ns, shown.total_ns)} of the range`;
  if (frame.function === null) return [`${counted(frame.calls, "function")} too narrow to draw`, time];
  return [nameOf(frame), time, `${duration(frame.self_ns)} in itself, ${counted(frame.calls, "call")}`];
}

export function startFlamegraph() {
  watch(draw);
  new ResizeObserver(refresh).observe(find("#flamegraph"));
  canvas.addEventListener("pointermove", (event) => {
    const frame = pathAt(event).at(-1);
    canvas.style.cursor = frame ? "pointer" : "";
    tooltip(event, frame && describe(frame));
  });
  canvas.addEventListener("pointerleave", (event) => tooltip(event));
  canvas.addEventListener("click", (event) => {
    const path = pathAt(event).flatMap((frame) => frame.function ?? []);
    update({ root: path.join(), function: path.at(-1) ?? state.function });
  });
}
