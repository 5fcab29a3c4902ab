// The strip at the top: how many calls there are over the whole trace, and which part is in view.

import { drags, findCanvas, pointIn } from "./elements.js";
import { clamp } from "./format.js";
import { begin, colour } from "./paint.js";
import { DEFAULTS, jump, remember, state, update, watch } from "./state.js";
import { trace } from "./trace.js";

const HEIGHT = 36;
const canvas = findCanvas("#overview");
const whole = DEFAULTS.to - DEFAULTS.from;

/** @param {MouseEvent} event */
function timeAt(event) {
  return DEFAULTS.from + whole * clamp(pointIn(canvas, event).x / canvas.clientWidth, 0, 1);
}

function draw() {
  const { context, width } = begin(canvas, HEIGHT);
  const [most, step] = [Math.max(1, ...trace.overview), width / trace.overview.length];
  const [left, right] = [state.from, state.to].map((time) => ((time - DEFAULTS.from) / whole) * width);
  const area = new Path2D(`M0 ${HEIGHT}`);
  trace.overview.forEach((calls, cell) => {
    // The root keeps quiet stretches visible beside bursts.
    const y = HEIGHT - (calls > 0 ? 2 + Math.sqrt(calls / most) * (HEIGHT - 8) : 0);
    area.lineTo(cell * step, y);
    area.lineTo((cell + 1) * step, y);
  });
  area.lineTo(width, HEIGHT);
  [context.fillStyle, context.globalAlpha] = [colour("faint"), 0.3];
  context.fill(area);
  [context.fillStyle, context.globalAlpha] = [colour("accent"), 1];
  context.fillRect(left - 1, 0, 2, HEIGHT);
  context.fillRect(right - 1, 0, 2, HEIGHT);
  context.rect(left, 0, right - left, HEIGHT);
  context.clip();
  context.globalAlpha = 0.08;
  context.fillRect(0, 0, width, HEIGHT);
  context.globalAlpha = 0.4;
  context.fill(area);
}

export function startOverview() {
  watch(draw);
  const start = (/** @type {PointerEvent} */ down) => {
    const [first, { from, to }] = [timeAt(down), state];
    remember();
    const carries = first > from && first < to && to - from < whole * 0.9;
    return (/** @type {PointerEvent} */ move) => {
      const time = timeAt(move);
      if (carries) update({ from: from + time - first, to: to + time - first });
      else update({ from: Math.min(first, time), to: Math.max(first, time) });
    };
  };
  drags(canvas, start, (click, dragged) => {
    const half = (state.to - state.from) / 2;
    if (!dragged) jump({ from: timeAt(click) - half, to: timeAt(click) + half });
  });
}
