// Waits for locks, and the arrows between threads: from a wait to the thread that ended it, and along flows.

import { find } from "./elements.js";
import { counted, duration } from "./format.js";
import { colour } from "./paint.js";
import { asker } from "./server.js";
import { refresh, state } from "./state.js";
import { threadName } from "./threads.js";
import { side, trace } from "./trace.js";
import { HEADING } from "./tracks.js";

/**
 * @import { Track } from "./tracks.js"
 * @typedef {{ thread_index: number | null, time_ns: number }} End
 * @typedef {{ thread_index: number, start_ns: number, end_ns: number, lock: string | null, is_lower_bound: boolean,
 *             owner_tid: number | null, ended_by: (End & { tid: number, function: string | null }) | null }} Wait
 * @typedef {{ kind: string, id: string, from: End, to: End }} Flow
 * @typedef {{ waits: Wait[], flows: Flow[], left_out: number }} Links
 * @typedef {{ left: number, right: number, y: number, lines: string[], other: End | null }} Target
 */

/** The middle of the lane of waits, from a track's top. */
const LANE = HEADING - 4.5;
/** @type {Links} */
let links = { waits: [], flows: [], left_out: 0 };
/** What the last drawing has put there to be pointed at. @type {Target[]} */
let targets = [];

const askLinks = asker("links", find("#legend"), (/** @type {Links} */ answer) => {
  links = answer;
  refresh();
});

/** @param {Track[]} visible @param {number} width */
export function loadArrows(visible, width) {
  if (!trace.has_links || trace.read < 1 || visible.length === 0) return;
  const [threads, cells] = [visible.map((track) => track.thread).join(), Math.ceil(width / 3)];
  askLinks({ side, threads, cells, from: Math.max(0, Math.floor(state.from)), to: Math.ceil(state.to) });
}

/** @param {Wait} wait */
function describeWait({ start_ns, end_ns, lock, is_lower_bound, owner_tid, ended_by }) {
  const lines = [`waited ${is_lower_bound ? "at least " : ""}${duration(end_ns - start_ns)} ${lock ? `for ${lock}` : "in the kernel"}`];
  if (owner_tid !== null && owner_tid !== ended_by?.tid) lines.push(`held at first by thread ${owner_tid}`);
  if (!ended_by) return [...lines, "No thread is known to have ended it."];
  const who = ended_by.thread_index === null ? `thread ${ended_by.tid}` : threadName(ended_by.thread_index);
  return [...lines, `ended by ${who}${ended_by.function ? `, in ${ended_by.function}` : ""}`];
}

/** @param {Flow} flow */
function describeFlow({ kind, id, from, to }) {
  const [giver, taker] = [from, to].map(({ thread_index }) => (thread_index === null ? "another thread" : threadName(thread_index)));
  return [kind === "job" ? `job ${id}` : `new ${kind === "fork" ? "process" : "thread"}`, `from ${giver} to ${taker}, after ${duration(to.time_ns - from.time_ns)}`];
}

/** @param {CanvasRenderingContext2D} context @param {number[]} from @param {number[]} to */
function drawArrow(context, [fromX, fromY], [toX, toY]) {
  const angle = Math.atan2(toY - fromY, toX - fromX);
  const barb = (/** @type {number} */ turn) => `${toX - 8 * Math.cos(angle + turn)} ${toY - 8 * Math.sin(angle + turn)}`;
  context.stroke(new Path2D(`M${fromX} ${fromY} L${toX} ${toY}`));
  context.fill(new Path2D(`M${toX} ${toY} L${barb(0.4)} L${barb(-0.4)} z`));
}

/** An arrow is drawn if both its threads are on the screen. @param {CanvasRenderingContext2D} context @param {Track[]} visible @param {number} width */
export function drawArrows(context, visible, width) {
  const lanes = new Map(visible.map((track) => [track.thread, track.top + LANE]));
  const xOf = (/** @type {number} */ time) => ((time - state.from) / (state.to - state.from)) * width;
  const pointOf = (/** @type {End | null} */ end) => {
    const y = lanes.get(end?.thread_index ?? -1);
    return end && y !== undefined ? [xOf(end.time_ns), y] : undefined;
  };
  targets = [];
  [context.lineWidth, context.strokeStyle, context.fillStyle] = [1, colour("lock"), colour("lock")];
  for (const wait of links.waits) {
    const [y, other] = [lanes.get(wait.thread_index), pointOf(wait.ended_by)];
    const [left, right] = [Math.max(-2, xOf(wait.start_ns)), Math.min(width + 2, xOf(wait.end_ns))];
    if (y === undefined || left > right) continue;
    if (wait.lock) context.fillRect(left, y - 3, right - left, 6);
    if (other && right <= width) drawArrow(context, [right, y], other);
    targets.push({ left, right, y, lines: describeWait(wait), other: wait.ended_by });
  }
  [context.strokeStyle, context.fillStyle] = [colour("flow"), colour("flow")];
  for (const flow of links.flows) {
    const [from, to] = [pointOf(flow.from), pointOf(flow.to)];
    if (from && to) drawArrow(context, from, to);
    for (const [point, other] of /** @type {const} */ ([[from, flow.to], [to, flow.from]])) {
      if (!point) continue;
      context.fillRect(point[0] - 2, point[1] - 2, 4, 4);
      targets.push({ left: point[0] - 4, right: point[0] + 4, y: point[1], lines: describeFlow(flow), other });
    }
  }
}

/** The wait, or the end of a flow, at a point of the canvas. @param {number} x @param {number} y */
export function linkAt(x, y) {
  return targets.findLast((target) => x >= target.left && x <= target.right && Math.abs(y - target.y) <= 4);
}

/** Names and colours for the legend. @returns {string[][]} */
export function linkKinds() {
  const kinds = [links.waits.length > 0 && ["wait, and who ended it", "lock"], links.flows.length > 0 && ["flow", "flow"]];
  const more = links.left_out > 0 && [`${counted(links.left_out, "shorter link")} not drawn`, "line"];
  return [...kinds, more].filter((kind) => kind !== false);
}
