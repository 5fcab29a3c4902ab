// What the top of the page says of the run: its size, its warnings and how it ended.

import { goToInnermost } from "./call.js";
import { button, fill, find, make } from "./elements.js";
import { count, counted, duration, shortPlace } from "./format.js";
import { trace } from "./trace.js";

/** @import { Crash, CrashFrame } from "./trace.js" */

const MAX_CRASHES = 3;

/** @param {CrashFrame} frame */
function describeFrame(frame) {
  return frame.file ? `${frame.name} (${shortPlace(frame)})` : frame.name;
}

/** @param {Crash} crash */
function describeCrash({ signal, address, pid, tid, thread_index, frames }) {
  const name = thread_index === null ? "" : ` (${trace.threads[thread_index].name})`;
  // A library such as the C library is seldom to blame, and seldom has source lines.
  const own = frames.find((frame) => frame.file && !frame.guessed);
  const where = frames.length === 0 ? "" : ` in ${describeFrame(frames[0])}${own && own !== frames[0] ? `, below ${describeFrame(own)}` : ""}`;
  return `${signal}${address ? ` at address ${address}` : ""}${where}, in thread ${tid}${name} of process ${pid}`;
}

/** @param {Crash} crash */
function makeStack({ frames, more_frames }) {
  const items = frames.map((frame) => {
    const remarks = [frame.inlined && "inlined", frame.guessed && "guessed", frame.repeats > 0 && `${count(frame.repeats)} more times`].filter(Boolean);
    return make("li", make("span.name", describeFrame(frame)), make("span.faint", ` ${remarks.join(", ")}`));
  });
  return make("ol", ...items, ...(more_frames > 0 ? [make("li.faint", `and ${counted(more_frames, "more frame")}`)] : []));
}

/** @param {Crash} crash */
function makeCrash(crash) {
  const [{ thread_index, time_ns }, stack] = [crash, makeStack(crash)];
  const toggle = () => (stack.hidden = !stack.hidden);
  const hasCalls = thread_index !== null && !trace.why_empty;
  const link = button(describeCrash(crash), hasCalls ? "Go to the call that was open" : "", hasCalls ? () => goToInnermost(thread_index, time_ns) : toggle);
  link.className = "link";
  stack.hidden = hasCalls;
  return make("div.crash", make("div", link, button("Stack", "The machine's stack at the crash", toggle)), stack);
}

export function showEnding() {
  const parts = trace.crashes.slice(0, MAX_CRASHES).map(makeCrash);
  const more = trace.crashes.length - parts.length;
  if (more > 0) parts.push(make("div.crash", `and ${count(more)} more; tracer-cli stack shows all`));
  if (trace.failure && parts.length === 0) parts.push(make("div.crash", `The program ${trace.failure}.`));
  find("#ending").append(...parts);
}

export function showFacts() {
  document.title = `${trace.command_line} – tracer`;
  find("#command").textContent = find("#command").title = trace.command_line || "tracer";
  const kept = trace.has_only_samples ? [] : [counted(trace.events, "event")];
  if (trace.samples > 0) kept.push(counted(trace.samples, "sample"));
  const facts = [duration(trace.end_ns - trace.start_ns), ...kept, counted(trace.threads.length, "thread")];
  find("#facts").textContent = find("#facts").title = facts.join(" · ");
  fill(find("#warnings"), trace.warnings, () => trace.warnings.map((warning) => make("li", warning)));
  find("#warnings-button").textContent = counted(trace.warnings.length, "warning");
  find("#warnings-button").hidden = trace.warnings.length === 0;
  find("#reading").textContent = trace.read < 1 ? `reading, ${Math.floor(100 * trace.read)}%` : (trace.why_empty ?? "");
}
