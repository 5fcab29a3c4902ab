// What the canvases have in common: the theme's colours, and bars with names on them.

import { fit } from "./names.js";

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
 * @typedef {{ left: number, right: number, top: number, forms: string[], note?: string, merged?: number, selected?: boolean,
 *             sampled?: boolean, dimmed?: boolean, fill?: string }} Bar
 * `forms` are those of its name. `merged` is how full it is, if it stands for many.
 */

/** @param {CanvasRenderingContext2D} context @param {Bar} bar */
export function drawBar(context, bar) {
  const { left, right, top, forms, merged, selected, sampled, dimmed, fill } = bar;
  const width = right - left;
  context.fillStyle = dimmed || forms.length === 0 ? colour("dimmed") : (fill ?? `hsl(${hue(forms[0])} ${colour("bar")})`);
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
  if (width > 28 && forms.length > 0) drawLabel(context, bar);
}

/** @param {CanvasRenderingContext2D} context @param {Bar} bar */
function drawLabel(context, { left, right, top, forms, note, dimmed }) {
  const letter = context.measureText("m").width;
  const room = Math.floor((right - left - 9) / letter);
  const text = fit(forms, room);
  context.fillStyle = colour(dimmed ? "faint" : "text");
  context.fillText(text, left + 5, top + ROW / 2);
  if (note && text.length + 1 + note.length <= room) {
    context.globalAlpha = 0.6;
    context.fillText(note, left + 5 + (text.length + 1) * letter, top + ROW / 2);
    context.globalAlpha = 1;
  }
}
