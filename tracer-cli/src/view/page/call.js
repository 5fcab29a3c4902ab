// The selected call: going to one, stepping from it, and the bar that describes it.

import { fill, find, make, notify } from "./elements.js";
import { duration, moment } from "./format.js";
import { formsOf, learn, locate, nameLine, readable } from "./names.js";
import { ask } from "./server.js";
import { CALLS, UNFINISHED, loaded, readSpan, valuesAsker } from "./spans.js";
import { around, jump, selectedRange, selectors, state, watch } from "./state.js";
import { threadName } from "./threads.js";
import { isInView, scroller, visible } from "./timeline.js";
import { revealing } from "./tracks.js";

/**
 * @import { Parameters } from "./server.js"
 * @import { CallAnswer, Span } from "./spans.js"
 * @import { State } from "./state.js"
 */

/** Steps wait for each other, since each starts from where the last has led. */
let steps = Promise.resolve();
let unfinished = 0;

/** The changes that select one call. @param {number} thread @param {Span} span */
export function selecting(thread, { start, end, row, what }) {
  const range = selectedRange();
  return { start, end, thread, row, function: what, root: "", within: range ? [range.from, range.to, range.threads ?? -1].join() : "" };
}

/** The times to have in view for a call. The zoom stays as it is if it suits the call. @param {Span} span */
function showing({ start, end }) {
  const width = state.to - state.from;
  if (end - start > width || end - start < width / 100) return around(start, end);
  if (start >= state.from && end <= state.to) return {};
  return { from: (start + end - width) / 2, to: (start + end + width) / 2 };
}

/**
 * Asks for a call, and selects it and brings it into view.
 * @param {() => Parameters | string} question It can give a reason instead.
 * @param {string} whyNone
 * @param {(span: Span) => Partial<State>} view
 */
function goTo(question, whyNone, view) {
  [unfinished, find("#steps").ariaBusy] = [unfinished + 1, "true"];
  steps = steps.then(async () => {
    const parameters = question();
    /** @type {CallAnswer | undefined} */
    const answer = typeof parameters === "string" ? undefined : await ask("call", { ...selectors(), ...parameters });
    if (answer?.call) {
      const [thread, span] = [answer.call.thread_index, readSpan(answer.call.span)];
      learn(answer);
      jump({ ...selecting(thread, span), ...revealing(thread, span.row - CALLS, scroller.clientHeight), ...view(span) });
    } else if (answer || typeof parameters === "string") {
      notify(typeof parameters === "string" ? parameters : whyNone);
    }
    unfinished -= 1;
    find("#steps").ariaBusy = String(unfinished > 0);
  });
}

/** @param {{ thread_index: number, depth: number, start_ns: number, end_ns: number }} call */
export function goToListed({ thread_index, depth, start_ns, end_ns }) {
  const question = () => ({ threads: thread_index, row: Math.min(CALLS + depth, 2 ** 16 - 1), from: start_ns, to: end_ns });
  goTo(question, "That call is too deep to be drawn.", (span) => around(span.start, span.end));
}

/** Whether a listed call is the selected one. @param {{ thread_index: number, depth: number, end_ns: number }} call */
export function isSelected({ thread_index, depth, end_ns }) {
  return thread_index === state.thread && depth + CALLS === state.row && end_ns === state.end;
}

/** Goes to what a thread was in at a time. @param {number} thread @param {number} time */
export function goToInnermost(thread, time) {
  goTo(() => ({ threads: thread, to: time }), "The thread was in no traced call then.", (span) => ({ ...around(span.start, span.end), tab: "source" }));
}

function selectedCall() {
  return { threads: state.thread, row: state.row, from: state.start, to: state.end };
}

/** Selects the outermost call that is nearest to the middle of the first thread in view. */
export function selectSomeCall() {
  const question = () => {
    const middle = (state.from + state.to) / 2;
    const distance = (/** @type {Span} */ span) => Math.max(span.start - middle, middle - span.end, 0);
    for (const { thread } of visible.filter((track) => !track.folded)) {
      const calls = (loaded.spans.get(thread) ?? []).filter((span) => span.row === CALLS && isInView(span));
      const nearest = calls.sort((a, b) => distance(a) - distance(b)).at(0);
      if (nearest) return { threads: thread, row: CALLS, from: nearest.start, to: nearest.end };
    }
    return "No call is in view.";
  };
  goTo(question, "No call is in view.", () => ({}));
}

/** @param {"parent" | "child" | "next_sibling" | "previous_sibling"} step */
export function stepInTree(step) {
  goTo(() => (state.row < 0 ? "Select a call first." : { ...selectedCall(), step }), `The call has no ${step.replace("_", " ")}.`, showing);
}

/** To another call of the selected function. @param {"next" | "previous" | "slowest"} step */
export function stepInFunction(step) {
  const question = () => {
    if (state.function < 0) return "Select a function first.";
    const view = { from: Math.floor(state.from), to: Math.ceil(state.to) };
    return { ...(step === "slowest" ? selectedRange() : state.row < 0 ? view : selectedCall()), function: state.function, step };
  };
  const whyNone = step === "slowest" ? "No call of the function ends here." : `The function has no ${step === "next" ? "later" : "earlier"} call.`;
  goTo(question, whyNone, showing);
}

export function startCall() {
  const [bar, valuesOf] = [find("#selected"), valuesAsker(find("#call-values"))];
  for (const step of /** @type {const} */ (["previous", "next", "slowest"])) find(`[data-step=${step}]`).addEventListener("click", () => stepInFunction(step));
  watch(() => {
    const forms = formsOf(state.function);
    if (state.function >= 0) locate(state.function);
    find("#steps").hidden = state.function < 0;
    fill(bar, forms, () => [forms.length > 0 ? nameLine([], forms) : make("span.faint", "Click a call, or press C. Press ? for help.")]);
    // The selected function can be another than the selected call's, which the bar must then not pass off as its own.
    const own = loaded.spans.get(state.thread)?.find((span) => span.row === state.row && span.start === state.start && span.count === 1);
    const which = own && own.what !== state.function ? `${readable(formsOf(own.what).slice(-1))}: ` : "";
    const ending = own && own.flags & UNFINISHED ? "never returned" : "";
    const facts = state.row < 0 ? [] : [valuesOf(state.thread, state), `${duration(state.end - state.start)} at ${moment(state.start, 1e3)} in ${threadName(state.thread)}`, ending];
    find("#call-values").textContent = find("#call-values").title = state.row < 0 ? "" : which + facts.filter(Boolean).join(" · ");
  });
}
