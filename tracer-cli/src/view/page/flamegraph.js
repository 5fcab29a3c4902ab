// Merged stacks, with their roots at the top as on the timeline.

import { find, findCanvas, hovers, pointIn } from "./elements.js";
import { counted, estimate, percent } from "./format.js";
import { openMenu } from "./menu.js";
import { formsOf, placeOf, readable } from "./names.js";
import { ROW, begin, colour, drawBar } from "./paint.js";
import { CALLS } from "./spans.js";
import { jump, members, refresh, state, watch } from "./state.js";

/**
 * @import { Frame, Profile } from "./profile.js"
 * @typedef {{ frame: Frame, forms: string[], id?: number, note?: string, fill?: string, sampled?: boolean, dimmed?: boolean,
 *             details: string[] }} Box
 * `id` is the function's in the trace that is shown, and `fill` is a colour of the style sheet.
 * @typedef {{ boxes: Box[], total_ns: number, caption: string, remarks: string[], root: string }} Graph
 */

const canvas = findCanvas("#flamegraph canvas");
/** By `state.flame`, so that none is ever shown as another. @type {Record<string, Graph>} */
const graphs = {};
/** @type {{ box: Box, left: number, right: number }[]} */
let bars = [];
/** @type {Box[]} */
let scrolledFor = [];

/** @param {string} kind @param {Graph} graph */
export function showGraph(kind, graph) {
  graphs[kind] = graph;
  refresh();
}

/** @param {Frame} frame */
export function isMerged(frame) {
  return frame.function === null && !frame.overhead;
}

/** @param {Frame} frame @param {Profile} profile @param {boolean} inverted */
function detailsOf(frame, { sampled, total_ns }, inverted) {
  const time = `${estimate(frame.total_ns, sampled)}, ${percent(frame.total_ns, total_ns)} of the range`;
  if (isMerged(frame)) return [time];
  if (inverted) return [time, frame.depth === 0 ? "That is its own time." : "That is the top function's own time, under this caller."];
  const calls = frame.calls === null ? "only sampled" : `${frame.throttled ? "throttled after " : ""}${counted(frame.calls, "call")}`;
  return [time, `${estimate(frame.self_ns, sampled)} in itself, ${calls}`];
}

/** @param {Profile} profile @param {import("./server.js").Parameters} asked */
export function showFlame(profile, asked) {
  const [{ sampled, total_ns }, inverted, matches] = [profile, Boolean(asked.inverted), profile.matches && new Set(profile.matches)];
  const boxes = profile.flame.map((frame) => ({
    frame,
    id: frame.function ?? undefined,
    forms: frame.overhead ? ["[tracer overhead]"] : formsOf(frame.function ?? -1),
    note: percent(frame.total_ns, total_ns),
    fill: frame.overhead ? "dimmed" : undefined,
    sampled: sampled && !inverted && !frame.overhead && (frame.calls === null || frame.throttled),
    dimmed: matches?.has(frame.function ?? -1) === false,
    details: detailsOf(frame, profile, inverted),
  }));
  const remarks = [];
  let caption = `all ${estimate(total_ns, sampled)}${{ cpu: " on the CPU", wait: " off the CPU" }[profile.weight] ?? ""}`;
  if (total_ns === 0) caption = `no ${sampled ? "sample" : profile.weight === "wait" ? "wait" : "traced call"} is in this range`;
  if (profile.read < 1) remarks.push("only of what has been read so far");
  if (inverted) remarks.push("own times, each above its callers");
  else if (sampled) remarks.push("pale bars were sampled, and have no exact calls");
  showGraph(inverted ? "inverted" : "down", { boxes, total_ns, caption, remarks, root: String(asked.root ?? "") });
}

/** The callers of a selected call all fill the graph, and may be so many that they would hide it. @param {Box[]} boxes */
function scrollToCall(boxes) {
  if (boxes === scrolledFor) return;
  scrolledFor = boxes;
  const [pane, top] = [find("#flamegraph"), state.flame === "down" ? (state.row - CALLS) * ROW : 0];
  if (state.row >= CALLS && state.root === "") pane.scrollTop = top > pane.clientHeight / 2 ? top - ROW : 0;
}

function draw() {
  const { boxes, total_ns, caption, remarks, root } = graphs[state.flame] ?? { boxes: [], total_ns: 0, caption: "", remarks: [], root: "" };
  // The first frames are the path that it is zoomed in on, as far as the range has it.
  const differs = members(root).findIndex((id, depth) => boxes[depth]?.frame.function !== id || boxes[depth].frame.depth !== depth);
  const zoomed = differs < 0 ? members(root).length : differs;
  const rows = boxes.reduce((rows, { frame }) => Math.max(rows, frame.depth + 1), 1);
  const { context, width } = begin(canvas, (rows + 1) * ROW + 4);
  const scale = width / Math.max(1, zoomed ? boxes[zoomed - 1].frame.total_ns : total_ns);
  bars = boxes.map((box) => {
    const left = box.frame.offset_ns * scale;
    return { box, left, right: Math.min(width, left + box.frame.total_ns * scale) };
  });
  context.fillStyle = colour("faint");
  context.fillText(zoomed ? `◂ ${caption}` : caption, 5, ROW / 2 + 1);
  find("#flame-remarks").textContent = remarks.map((remark) => `; ${remark}`).join("");
  scrollToCall(boxes);
  for (const { box, left, right } of bars) {
    const place = { left, right, top: (box.frame.depth + 1) * ROW };
    drawBar(context, { ...box, ...place, fill: box.fill && colour(box.fill), merged: isMerged(box.frame) ? 1 : undefined, selected: box.id === state.function });
  }
}

/** The boxes at a point and above it, outermost first. @param {{ x: number, y: number }} point */
function pathAt({ x, y }) {
  const depth = Math.floor(y / ROW) - 1;
  const path = bars.filter((bar) => bar.box.frame.depth <= depth && bar.left <= x && x < bar.right).map((bar) => bar.box);
  return path.length === depth + 1 ? path : [];
}

/** @param {Box} box */
function describe({ frame, forms, id, details }) {
  if (isMerged(frame)) return [`${counted(frame.calls ?? 0, "function")} too narrow to draw`, ...details];
  return [readable(forms), id === undefined ? "" : placeOf(id), ...details];
}

export function startFlamegraph() {
  watch(draw);
  watch(
    hovers(canvas, (x, y) => {
      const box = pathAt({ x, y }).at(-1);
      return box && describe(box);
    }),
  );
  new ResizeObserver(refresh).observe(find("#flamegraph"));
  canvas.addEventListener("contextmenu", (event) => openMenu(event, pathAt(pointIn(canvas, event)).at(-1)?.id));
  canvas.addEventListener("click", (event) => {
    const path = pathAt(pointIn(canvas, event)).filter((box) => box.frame.function !== null);
    jump({ root: path.map((box) => box.frame.function).join(), function: path.at(-1)?.id ?? state.function });
  });
}
