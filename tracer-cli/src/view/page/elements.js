// Making and finding elements. Strings only ever become text nodes, so a name from a trace cannot be markup.

/** @param {string} selector */
export function find(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/** @param {string} selector */
export function findCanvas(selector) {
  return /** @type {HTMLCanvasElement} */ (find(selector));
}

/** @param {string} kind A tag, and classes after dots. @param {...(Node | string)} children */
export function make(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children);
  return element;
}

/** Makes an element act like a button, for the keyboard too. @param {HTMLElement} element @param {() => void} action */
export function activates(element, action) {
  element.tabIndex = 0;
  element.addEventListener("click", action);
  element.addEventListener("keydown", (event) => event.key === "Enter" && event.target === element && action());
  return element;
}

/** @param {string} text @param {string} title @param {() => void} action */
export function button(text, title, action) {
  const element = make("button", text);
  element.title = title;
  element.addEventListener("click", action);
  return element;
}

/** @type {WeakMap<Element, string>} */
const signatures = new WeakMap();

/**
 * Makes an element's children again, but only if what they are made from has changed. Otherwise a click or the focus
 * could be lost to a redraw.
 * @param {HTMLElement} element @param {unknown} madeFrom @param {() => (Node | string)[]} makeChildren
 */
export function fill(element, madeFrom, makeChildren) {
  const signature = JSON.stringify([madeFrom]);
  if (signatures.get(element) !== signature) element.replaceChildren(...makeChildren());
  signatures.set(element, signature);
}

/** Says what has just happened, or why nothing has, until the next key or click. @param {string} text */
export function notify(text) {
  [find("#notice").textContent, find("#notice").hidden] = [text, text === ""];
}

/**
 * Gives a canvas a tooltip, with a name and some lines. Returns a function to call after each drawing, since what
 * is under the pointer can change while that rests.
 * @param {HTMLElement} canvas @param {(x: number, y: number) => string[] | undefined} describe
 */
export function hovers(canvas, describe) {
  const box = find("#tooltip");
  /** @type {PointerEvent | undefined} */
  let pointer;
  const show = () => {
    if (!pointer) return;
    const [{ clientX, clientY }, { left, top }] = [pointer, canvas.getBoundingClientRect()];
    const lines = pointer.buttons || !find("#menu").hidden ? undefined : describe(clientX - left, clientY - top);
    [box.hidden, canvas.style.cursor] = [!lines, lines ? "pointer" : ""];
    if (!lines) return;
    const name = lines[0].length > 600 ? `${lines[0].slice(0, 600)}…` : lines[0];
    box.replaceChildren(make("div.name", name), ...lines.slice(1).filter(Boolean).map((line) => make("div.faint", line)));
    const x = Math.min(clientX + 14, innerWidth - box.offsetWidth - 8);
    const below = clientY + 18 + box.offsetHeight < innerHeight;
    box.style.translate = `${x}px ${below ? clientY + 18 : clientY - box.offsetHeight - 10}px`;
  };
  for (const kind of /** @type {const} */ (["pointermove", "pointerup"])) {
    canvas.addEventListener(kind, (event) => {
      pointer = event;
      show();
    });
  }
  canvas.addEventListener("pointerleave", () => ([pointer, box.hidden] = [undefined, true]));
  return show;
}

/**
 * Calls `start` when the pointer has gone far enough, with the main button down on an element, that it is no click.
 * What that returns is told of each move. `release` is told at the end whether it was a drag.
 * @param {HTMLElement} element
 * @param {(down: PointerEvent) => (move: PointerEvent) => void} start
 * @param {(down: PointerEvent, dragged: boolean) => void} [release]
 */
export function drags(element, start, release) {
  element.addEventListener("pointerdown", (down) => {
    if (down.button !== 0) return;
    const stop = new AbortController();
    /** @type {((move: PointerEvent) => void) | undefined} */
    let follow;
    element.setPointerCapture(down.pointerId);
    const move = (/** @type {PointerEvent} */ event) => {
      if (Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > 3) follow ??= start(down);
      follow?.(event);
    };
    const end = () => {
      stop.abort();
      release?.(down, Boolean(follow));
    };
    element.addEventListener("pointermove", move, { signal: stop.signal });
    element.addEventListener("lostpointercapture", end, { signal: stop.signal });
  });
}

/** Where an event is in an element. Its own offsets cannot be trusted once it has been dispatched. @param {HTMLElement} element @param {MouseEvent} event */
export function pointIn(element, event) {
  const { left, top } = element.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}
