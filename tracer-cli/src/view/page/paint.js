// What the canvases have in common: the theme's colours, and bars with names on them.

import { state } from "./state.js";

export const ROW = 18;

/** @type {Map<string, string>} */
const colours = new Map();
/** @type {CanvasPattern | null} */
let stripes = null;

/** @param {"light" | "dark"} theme */
export function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  colours.clear();
  stripes = null;
}

/** A variable of the style sheet. @param {string} name */
export function colour(name) {
  if (!colours.has(name)) colours.set(name, getComputedStyle(document.documentElement).getPropertyValue(`--${name}`));
  return colours.get(name) ?? "";
}

/** A function has one colour everywhere. @param {string} name */
export function hue(name) {
  let hash = 2166136261;
  for (let index = 0; index < Math.min(name.length, 200); index++) hash = Math.imul(hash ^ name.charCodeAt(index), 16777619);
  return ((hash ^ (hash >>> 15)) >>> 0) % 360;
}

/** @param {string} name */
function isDimmed(name) {
  return state.search !== "" && !name.toLowerCase().includes(state.search.toLowerCase());
}

/** Sizes and clears a canvas, in CSS pixels. @param {HTMLCanvasElement} canvas @param {number} height */
export function begin(canvas, height) {
  canvas.style.height = `${height}px`;
  const width = canvas.clientWidth;
  // Browsers refuse canvases that are much larger.
  const scale = Math.min(devicePixelRatio, 30_000 / Math.max(1, height));
  [canvas.width, canvas.height] = [width * scale, height * scale];
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(scale, scale);
  context.font = `11px ${colour("mono")}`;
  context.textBaseline = "middle";
  return { context, width };
}

/** @param {CanvasRenderingContext2D} context */
export function stripePattern(context) {
  if (!stripes) {
    const tile = new OffscreenCanvas(3, 1);
    const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
    [pen.fillStyle, pen.globalAlpha] = [colour("back"), 0.55];
    pen.fillRect(0, 0, 1, 1);
    stripes = context.createPattern(tile, "repeat");
  }
  return stripes ?? "";
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {{ left: number, right: number, top: number, name: string, note?: string, merged?: number, selected?: boolean,
 *           sampled?: boolean, grey?: boolean }} bar
 * `merged` is how full it is, if it stands for many.
 */
export function drawBar(context, { left, right, top, name, note, merged, selected, sampled, grey }) {
  const [width, dimmed] = [right - left, name === "" || isDimmed(name)];
  context.fillStyle = dimmed || grey ? colour("dimmed") : `hsl(${hue(name)} ${colour("bar")})`;
  context.globalAlpha = merged === undefined ? 1 : 0.3 + 0.7 * Math.min(1, merged);
  if (sampled) context.globalAlpha = 0.35;
  context.fillRect(left, top, Math.max(1, width - (merged === undefined && width > 3 ? 1 : 0)), ROW - 1);
  context.globalAlpha = 1;
  if (sampled && width > 3) {
    context.strokeStyle = context.fillStyle;
    context.strokeRect(left + 0.5, top + 0.5, width - 2, ROW - 2);
  }
  if (merged !== undefined && width > 2) {
    context.fillStyle = stripePattern(context);
    context.fillRect(left, top, width, ROW - 1);
  }
  if (selected) {
    context.fillStyle = colour("accent");
    context.fillRect(left, top + ROW - 3, Math.max(1, width - 1), 2);
  }
  if (width > 28) drawLabel(context, { left, width, top, name, note, dimmed });
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {{ left: number, width: number, top: number, name: string, note?: string, dimmed: boolean }} label
 */
function drawLabel(context, { left, width, top, name, note, dimmed }) {
  const letter = context.measureText("m").width;
  const room = Math.floor((width - 9) / letter);
  // The end of a qualified name says more than its start.
  const own = name.length > room ? name.replace(/^(?:[\w\s()]+::)+/, "") : name;
  const text = own.length > room ? `${own.slice(0, room - 1)}…` : own;
  context.fillStyle = colour(dimmed ? "faint" : "text");
  context.fillText(text, left + 5, top + ROW / 2);
  if (note && text.length + 1 + note.length <= room) {
    context.globalAlpha = 0.6;
    context.fillText(note, left + 5 + (text.length + 1) * letter, top + ROW / 2);
    context.globalAlpha = 1;
  }
}
