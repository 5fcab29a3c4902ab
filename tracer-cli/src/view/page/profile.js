// Asks for the flamegraph and the table of the range, and says what that range is.

import { find } from "./elements.js";
import { count, duration } from "./format.js";
import { learn } from "./names.js";
import { asker } from "./server.js";
import { FLAMES, NO_SELECTION, WEIGHTS, jump, range, selectors, state, update, watch } from "./state.js";
import { threadName } from "./threads.js";
import { trace } from "./trace.js";

/**
 * @import { Named } from "./names.js"
 * @import { Parameters } from "./server.js"
 * @typedef {{ depth: number, offset_ns: number, total_ns: number, self_ns: number, calls: number | null, function: number | null,
 *             throttled: boolean, overhead: boolean }} Frame
 * @typedef {{ id: number, calls: number | null, total_ns: number, self_ns: number, wait_ns: number, total_wait_ns: number,
 *             total_cpu_ns: number, self_cpu_ns: number, mean_ns: number | null, throttled: boolean }} Row
 * @typedef {Named & { total_ns: number, weight: string, sampled: boolean, read: number, flame: Frame[], functions: Row[],
 *            function_count: number, hint: string | null, has_waiting: boolean, best_match: number | null,
 *            matching_threads: number[] }} Profile
 */

export function rangeParameters() {
  return { ...selectors(), ...range(), weight: state.weight, partial: true };
}

export function profileParameters() {
  const flame = state.flame === "changes" ? {} : { root: state.root, inverted: state.flame === "inverted" };
  return { ...rangeParameters(), ...flame, sort: state.sort, reverse: state.reverse > 0, search: state.search };
}

/** Such as `2.00 ms in view, 4 threads summed`. */
export function describeRange() {
  const { from, to, threads } = range();
  const whose = threads !== undefined ? ` in ${threadName(threads)}` : trace.threads.length > 1 ? `, ${count(trace.threads.length)} threads summed` : "";
  return `${duration(to - from)} ${state.start < 0 ? "in view" : "selected"}${whose}`;
}

/** @param {"weight" | "flame"} key @param {string[]} offered */
function startSwitch(key, offered) {
  find(`#${key}-switch`).hidden = offered.length < 2;
  for (const button of find(`#${key}-switch`).querySelectorAll("button")) {
    button.hidden = !offered.includes(button.value);
    button.addEventListener("click", () => jump({ [key]: button.value, ...(key === "flame" && { root: "" }) }));
    watch(() => (button.ariaPressed = String(button.value === state[key])));
  }
}

/** @param {(profile: Profile, asked: Parameters) => void} show */
export function startProfile(show) {
  const busy = find("#functions");
  const askProfile = asker("profile", busy, (/** @type {Profile} */ profile, asked) => {
    learn(profile);
    show(profile, asked);
  });
  let [wanted, timer] = ["", 0];
  watch(() => {
    find("#range").textContent = state.flame === "changes" ? "Both runs whole, with the widths of the later" : describeRange();
    find("#clear").hidden = state.start < 0;
    const [parameters, read] = [profileParameters(), trace.read];
    if (read === 0 || wanted === JSON.stringify([parameters, read])) return;
    // While the view is moving, the server's time is for the timeline.
    clearTimeout(timer);
    const askNow = () => {
      find("#range").ariaBusy = "false";
      askProfile(parameters, read);
    };
    timer = setTimeout(askNow, wanted ? 80 : 0);
    [wanted, find("#range").ariaBusy] = [JSON.stringify([parameters, read]), "true"];
  });
  find("#clear").addEventListener("click", () => update(NO_SELECTION));
  startSwitch("weight", WEIGHTS);
  startSwitch("flame", FLAMES);
}
