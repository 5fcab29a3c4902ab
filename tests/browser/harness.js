// One browser and one tab for all the tests of a script. Its arguments are the browser's name, and the viewers'
// addresses by their names as JSON. It runs in the folder of their traces.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { launch, settled } from "./browser.js";

const addresses = JSON.parse(process.argv[3]);
const browser = await launch(process.argv[2]);
after(() => browser.close());

/** Runs in the page. It keeps, on each canvas, the texts and the rectangles of its last drawing. */
function recordDrawings() {
  const getContext = HTMLCanvasElement.prototype.getContext;
  HTMLCanvasElement.prototype.getContext = function (...given) {
    this.drawn = [];
    return getContext.apply(this, given);
  };
  for (const kind of ["fillText", "fillRect", "strokeRect"]) {
    const draw = CanvasRenderingContext2D.prototype[kind];
    CanvasRenderingContext2D.prototype[kind] = function (...given) {
      const [text, x, y, width, height] = kind === "fillText" ? given : ["", ...given];
      this.canvas.drawn.push({ kind, text, x, y, width, height, alpha: this.globalAlpha, fill: this.fillStyle });
      draw.apply(this, given);
    };
  }
}

const page = await browser.newPage();
let [problems, visits] = [[], 0];
page.setDefaultTimeout(60_000);
await page.addInitScript(recordDrawings);
page.on("pageerror", (error) => problems.push(error.message));
page.on("console", (message) => message.type() === "error" && problems.push(message.text()));

/** Runs a test on a viewer or an SVG file, which must have no errors and ask nothing of anyone but its server. */
export function onPage(name, viewer, steps, { width = 1200, fragment = "" } = {}) {
  test(name, async () => {
    const isFile = viewer.endsWith(".svg");
    const address = isFile ? pathToFileURL(viewer).href : addresses[viewer];
    if (page.viewportSize().width !== width || visits === 0) await page.setViewportSize({ width, height: 800 });
    await page.mouse.move(0, 0);
    // Without a new query, an address that differs only after its # would not be loaded again.
    await page.goto(`${address}?visit=${++visits}${fragment}`);
    if (!isFile) await settled(page);
    await steps(page);
    const { requests, failure } = await page.evaluate(() => ({
      requests: performance.getEntriesByType("resource").map((request) => request.name),
      failure: document.querySelector("#failure")?.textContent,
    }));
    const found = [...problems, ...requests.filter((url) => !url.startsWith(address)), ...(failure ? [failure] : [])];
    problems = [];
    assert.deepEqual(found, []);
  });
}

/** What a command of tracer-cli prints with --json. */
export function cli(...words) {
  return JSON.parse(execFileSync(process.env.CLI, [...words, "--json"], { encoding: "utf8", stdio: ["ignore", "pipe", "ignore"] }));
}
