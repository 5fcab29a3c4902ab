// The selected function's slowest calls in the whole trace. Choosing one takes the timeline there.

import { activates, find, make } from "./elements.js";
import { count, counted, duration, moment } from "./format.js";
import { asker } from "./server.js";
import { around, jump, state, trace, watch } from "./state.js";
import { reveal } from "./timeline.js";

/**
 * @typedef {{ path: string[], extra_ns: number, calls: number, typical_calls: number }} Cause
 * @typedef {{ blocked_ns: number, preempted_ns: number }} Waiting
 * @typedef {Waiting & { start_ns: number, end_ns: number, duration_ns: number, thread_index: number, collector_wait_ns: number,
 *            marks: { name: string, value: string }[], causes: Cause[], sampled_causes: { path: string[], extra_ns: number }[] }} Call
 * @typedef {{ calls: Call[], count: number, unfinished: number, p50_ns: number, p99_ns: number, min_ns: number,
 *             max_ns: number, typical: Waiting, histogram: { from_ns: number, calls: number }[] }} Slowest
 */

const pane = find("#slowest");
const list = make("div");
const summary = make("p.faint");

/** @param {Cause} cause */
function makeCause({ path, extra_ns, calls, typical_calls }) {
  const usual = typical_calls === calls ? "as usual but slower" : `typically ${typical_calls < 10 ? +typical_calls.toFixed(1) : count(typical_calls)}`;
  const remark = path.length === 1 ? "itself" : `${counted(calls, "call")}, ${usual}`;
  const line = make("div", make("span.extra", `+${duration(extra_ns)}`), make("span.name", path.at(-1) ?? ""), make("span.faint", ` ${remark}`));
  line.title = path.join(" > ");
  return line;
}

/** @param {Call["sampled_causes"][0]} cause */
function makeSampledCause({ path, extra_ns }) {
  const line = make("div", make("span.extra", `~${duration(extra_ns)}`), make("span.name", path.at(-1) ?? ""), make("span.faint", " on the CPU, by samples"));
  line.title = path.join(" > ");
  return line;
}

/** @param {Call} call @param {Waiting} typical */
function makeCall(call, typical) {
  const { name, tid } = trace.threads[call.thread_index];
  const where = make("span.faint", ` at ${moment(call.start_ns, 1e3)} in ${name} ${tid} `);
  const marks = make("span.mark", call.marks.map((mark) => `${mark.name} = ${mark.value}`).join(", "));
  const waits = { blocked: call.blocked_ns - typical.blocked_ns, preempted: call.preempted_ns - typical.preempted_ns, "waiting for the collector": call.collector_wait_ns };
  const long = Object.entries(waits).filter(([, ns]) => ns > call.duration_ns / 20);
  const box = make(
    "div.call",
    make("div", make("strong", duration(call.duration_ns)), where, marks),
    ...call.causes.map(makeCause),
    ...call.sampled_causes.map(makeSampledCause),
    ...long.map(([what, ns]) => make("div.faint", make("span.extra"), `${duration(ns)} of that ${what}`)),
  );
  box.dataset.call = [call.thread_index, call.start_ns, call.end_ns].join();
  return activates(box, () => {
    jump({ ...around(call.start_ns, call.end_ns), start: call.start_ns, end: call.end_ns, thread: call.thread_index, root: "" });
    reveal(call.thread_index);
  });
}

/** @param {Slowest["histogram"]} bars */
function makeHistogram(bars) {
  const most = Math.max(...bars.map((bar) => bar.calls));
  const makeBar = (/** @type {Slowest["histogram"][0]} */ { from_ns, calls }) => {
    const bar = make("div");
    // On a linear scale, the few slow calls that matter would not show.
    bar.style.height = `${(100 * Math.log1p(calls)) / Math.log1p(most)}%`;
    bar.title = `${counted(calls, "call")} from ${duration(from_ns)}`;
    return bar;
  };
  return make("div.histogram", ...bars.map(makeBar));
}

const askSlowest = asker("slowest", pane, (/** @type {Slowest} */ all) => {
  const open = all.unfinished ? `, and ${count(all.unfinished)} that never ended` : "";
  const times = all.count ? `: half within ${duration(all.p50_ns)}, 99% within ${duration(all.p99_ns)}` : "";
  summary.textContent = `${counted(all.count, "call")}${open}${times}`;
  const ends = make("div.ends.faint", ...[all.min_ns, all.max_ns].map((ns) => make("span", duration(ns))));
  list.replaceChildren(...(all.count ? [makeHistogram(all.histogram), ends] : []), ...all.calls.map((call) => makeCall(call, all.typical)));
  markCurrent();
});

function markCurrent() {
  for (const box of list.querySelectorAll("div")) box.ariaCurrent = String(box.dataset.call === [state.thread, state.start, state.end].join());
}

export function startSlowest() {
  pane.append(summary, list);
  watch(() => {
    if (state.tab === "slowest" && state.function >= 0) askSlowest({ function: state.function });
    markCurrent();
  });
}
