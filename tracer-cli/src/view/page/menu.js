// The menu of a function, and the selectors that it adds.

import { button, fill, find, make, notify } from "./elements.js";
import { clamp } from "./format.js";
import { formsOf, locate, nameLine } from "./names.js";
import { NO_SELECTION, jump, range, refresh, state, update, watch } from "./state.js";
import { trace } from "./trace.js";

const menu = find("#menu");
const SELECTORS = /** @type {const} */ ([
  ["focus", "Focus", "Keep only the paths through it"],
  ["hide", "Hide", "Drop its frames, and keep its callees"],
  ["prune", "Prune", "Drop its frames and its callees"],
]);
const TABS = [["callers", "Callers and callees"], ["slowest", "Slowest calls"], ["durations", "Durations"], ["source", "Source"]];

/** @typedef {(typeof SELECTORS)[number][0]} Selector */

/** @param {Selector} selector */
function patterns(selector) {
  return state[selector].split("\n").filter(Boolean);
}

/** Rows and paths are others under other selectors, so no call or frame stays selected. @param {Selector} selector @param {string[]} list */
function setPatterns(selector, list) {
  jump({ [selector]: [...new Set(list)].join("\n"), root: "", ...(state.row >= 0 && NO_SELECTION) });
}

/** @param {Selector} selector @param {number} id */
async function addPattern(selector, id) {
  const pattern = (await locate(id).asked)?.pattern;
  if (pattern) setPatterns(selector, [...patterns(selector), pattern]);
  else notify("No pattern matches that function.");
}

/** @param {number} id @param {number} x @param {number} y */
function show(id, x, y) {
  const item = (/** @type {string} */ text, /** @type {string} */ hint, /** @type {() => void} */ action) => {
    const element = button(text, hint, () => {
      menu.hidden = true;
      action();
    });
    element.role = "menuitem";
    return element;
  };
  const selectors = SELECTORS.map(([selector, text, hint]) => item(text, hint, () => addPattern(selector, id)));
  const tabs = TABS.map(([tab, text]) => item(text, "", () => update({ function: id, tab })));
  menu.replaceChildren(nameLine([], formsOf(id)), ...selectors, make("hr"), ...tabs);
  [menu.hidden, find("#tooltip").hidden] = [false, true];
  menu.style.translate = `${clamp(x, 0, innerWidth - menu.offsetWidth - 4)}px ${clamp(y, 0, innerHeight - menu.offsetHeight - 4)}px`;
  selectors[0].focus();
  refresh();
}

/** Without a function, the browser's own menu opens. @param {MouseEvent} event @param {number | undefined} id */
export function openMenu(event, id) {
  if (id === undefined) return;
  event.preventDefault();
  show(id, event.clientX + 2, event.clientY + 2);
}

/** @param {KeyboardEvent} event */
function pressInMenu(event) {
  const items = [...menu.querySelectorAll("button")];
  const shift = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (shift) items.at((items.findIndex((item) => item === document.activeElement) + shift) % items.length)?.focus();
  if (event.key === "Escape") menu.hidden = true;
  if (menu.hidden) /** @type {HTMLElement} */ (event.target).blur();
}

/** The options that make another command read what the flamegraph shows. */
async function copySelectors() {
  const [{ from, to }, thread] = [range(), trace.threads[state.thread]];
  const threads = thread ? [`--pid ${thread.pid} --thread ${thread.tid}`] : trace.thread_selectors;
  const text = [...threads, `--from ${from}ns --to ${to}ns`, ...trace.call_selectors].join(" ");
  notify(text);
  await navigator.clipboard.writeText(text).catch(() => notify(`The browser refuses to copy this: ${text}`));
}

/** @param {Selector} selector @param {string} pattern */
function makeChip(selector, pattern) {
  const remove = () => setPatterns(selector, patterns(selector).filter((other) => other !== pattern));
  const chip = button("", `Take back --${selector} ${pattern}`, remove);
  chip.append(make("span.name", `${selector} ${pattern}`), "×");
  return chip;
}

export function startMenu() {
  addEventListener("pointerdown", (event) => menu.contains(/** @type {Node} */ (event.target)) || (menu.hidden = true));
  menu.addEventListener("keydown", pressInMenu);
  find("#more").addEventListener("click", () => {
    const { left, bottom } = find("#more").getBoundingClientRect();
    show(state.function, left, bottom);
  });
  find("#copy").addEventListener("click", copySelectors);
  const chips = () => SELECTORS.flatMap(([selector]) => patterns(selector).map((pattern) => makeChip(selector, pattern)));
  watch(() => fill(find("#chips"), [state.focus, state.hide, state.prune], chips));
}
