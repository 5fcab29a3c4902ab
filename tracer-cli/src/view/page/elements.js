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
  element.addEventListener("keydown", (event) => event.key === "Enter" && action());
  return element;
}

/** Shows a name and some lines beside the pointer, or nothing. @param {MouseEvent} event @param {string[]} [lines] */
export function tooltip(event, lines) {
  const box = find("#tooltip");
  box.hidden = !lines;
  if (!lines) return;
  box.replaceChildren(make("div.name", lines[0].slice(0, 600)), ...lines.slice(1).map((line) => make("div.faint", line)));
  const x = Math.min(event.clientX + 14, innerWidth - box.offsetWidth - 8);
  const below = event.clientY + 18 + box.offsetHeight < innerHeight;
  box.style.translate = `${x}px ${below ? event.clientY + 18 : event.clientY - box.offsetHeight - 10}px`;
}

/**
 * Calls `start` when the main button goes down on an element. What that returns is told of each move, once the
 * pointer has gone far enough that it is no click. `click` is called otherwise.
 * @param {HTMLElement} element
 * @param {(down: PointerEvent) => (move: PointerEvent) => void} start
 * @param {(down: PointerEvent) => void} [click]
 */
export function drags(element, start, click) {
  element.addEventListener("pointerdown", (down) => {
    if (down.button !== 0) return;
    const [follow, stop] = [start(down), new AbortController()];
    let dragged = false;
    element.setPointerCapture(down.pointerId);
    const move = (/** @type {PointerEvent} */ event) => {
      dragged ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > 3;
      if (dragged) follow(event);
    };
    const release = () => {
      stop.abort();
      if (!dragged) click?.(down);
    };
    element.addEventListener("pointermove", move, stop);
    element.addEventListener("lostpointercapture", release, stop);
  });
}
