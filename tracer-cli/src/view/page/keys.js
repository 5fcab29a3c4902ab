// What the keys do. The help in index.html lists them.

import { selectSomeCall, stepInFunction, stepInTree } from "./call.js";
import { find, notify } from "./elements.js";
import { fit, panned, reset, zoomed } from "./gestures.js";
import { NO_SELECTION, jump, state, update } from "./state.js";
import { scrollBy } from "./timeline.js";

/** `change` keeps the old view for Back, unless the key is only being held. @type {Record<string, (change: typeof jump) => void>} */
const KEYS = {
  w: (change) => change(zoomed(2 / 3)),
  s: (change) => change(zoomed(3 / 2)),
  a: (change) => change(panned(-0.15)),
  d: (change) => change(panned(0.15)),
  arrowleft: (change) => (state.row < 0 ? KEYS.a(change) : stepInTree("previous_sibling")),
  arrowright: (change) => (state.row < 0 ? KEYS.d(change) : stepInTree("next_sibling")),
  arrowup: () => (state.row < 0 ? scrollBy(-60) : stepInTree("parent")),
  arrowdown: () => (state.row < 0 ? scrollBy(60) : stepInTree("child")),
  c: selectSomeCall,
  n: () => stepInFunction("next"),
  p: () => stepInFunction("previous"),
  m: () => stepInFunction("slowest"),
  f: fit,
  0: reset,
  i: () => jump({ flame: state.flame === "inverted" ? "down" : "inverted", root: "" }),
  x: () => (state.function < 0 ? notify("Select a function first.") : find("#more").click()),
  t: () => find("#find-threads").focus(),
  "/": () => find("#search").focus(),
  "?": () => find("#help").showPopover(),
  escape: () => update({ ...NO_SELECTION, function: -1, search: "" }),
};

/** @type {Record<string, string>} */
const SYNONYMS = { "+": "w", "=": "w", "-": "s", home: "0" };

/** @param {KeyboardEvent} event */
function press(event) {
  const isTyped = event.target instanceof Element && event.target.closest("input, select, #menu");
  if (event.ctrlKey || event.metaKey || event.altKey || isTyped || document.querySelector(":popover-open")) return;
  const key = event.key.toLowerCase();
  const action = KEYS[SYNONYMS[key] ?? key];
  if (!action) return;
  event.preventDefault();
  action(event.repeat ? update : jump);
}

export function startKeys() {
  for (const kind of ["keydown", "pointerdown"]) addEventListener(kind, () => notify(""), { capture: true });
  addEventListener("keydown", press);
}
