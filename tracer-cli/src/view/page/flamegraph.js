// The merged stacks of the range, with the outermost calls at the top as on the timeline.

import { find, findCanvas, tooltip } from "./elements.js";
import { counted, estimate, percent } from "./format.js";
import { ROW, begin, colour, drawBar } from "./paint.js";
import { refresh, state, update, watch } from "./state.js";

/**
 * @typedef {{ depth: number, offset_ns: number, total_ns: number, self_ns: number, calls: number | null, function: number | null,
 *             throttled: boolean, overhead: boolean }} Frame
 * @typedef {{ total_ns: number, weight: string, sampled: boolean, flame: Frame[], names: Record<number, string> }} Flame
 */

const canvas = findCanvas("#flamegraph canvas");
/** @type {Flame} */
let shown = { total_ns: 0, weight: "time", sampled: false, flame: [], names: {} };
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
  if (frame.overhead) return "[tracer overhead]";
  return frame.function === null ? "" : shown.names[frame.function];
}

/** @param {Frame} frame */
function isMerged(frame) {
  return frame.function === null && !frame.overhead;
}

function draw() {
  const rows = shown.flame.reduce((rows, frame) => Math.max(rows, frame.depth + 1), 1);
  const { context, width } = begin(canvas, (rows + 1) * ROW + 4);
  const scale = width / Math.max(1, zoomed ? shown.flame[zoomed - 1].total_ns : shown.total_ns);
  bars = shown.flame.map((frame) => {
    const left = frame.offset_ns * scale;
    return { frame, left, right: Math.min(width, left + frame.total_ns * scale) };
  });
  const legend = shown.sampled ? " on the CPU; pale bars were sampled, and have no exact calls" : shown.weight === "cpu" ? " on the CPU" : "";
  const nothing = `no ${shown.sampled ? "sample" : "traced call"} is in this range`;
  const all = shown.total_ns ? `all ${estimate(shown.total_ns, shown.sampled)}${legend}` : nothing;
  context.fillStyle = colour("faint");
  context.fillText(zoomed ? `◂ ${all}` : all, 5, ROW / 2 + 1);
  for (const { frame, left, right } of bars) {
    const [top, merged] = [(frame.depth + 1) * ROW, isMerged(frame) ? 1 : undefined];
    const note = isMerged(frame) ? undefined : percent(frame.total_ns, shown.total_ns);
    const look = { sampled: shown.sampled && !frame.overhead && (frame.calls === null || frame.throttled), grey: frame.overhead };
    drawBar(context, { left, right, top, name: nameOf(frame), note, merged, selected: frame.function === state.function, ...look });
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
  const time = `${estimate(frame.total_ns, shown.sampled)}, ${percent(frame.total_ns, shown.total_ns)} of the range`;
  if (isMerged(frame)) return [`${counted(frame.calls ?? 0, "function")} too narrow to draw`, time];
  const calls = frame.calls === null ? "only sampled" : `${frame.throttled ? "throttled after " : ""}${counted(frame.calls, "call")}`;
  return [nameOf(frame), time, `${estimate(frame.self_ns, shown.sampled)} in itself, ${calls}`];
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
