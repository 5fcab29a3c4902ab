// Long names, on the page and in SVG files, and searching for names.

import assert from "node:assert/strict";
import { click, labels, listed, press, texts, viewAfter } from "./actions.js";
import { settled } from "./browser.js";
import { onPage } from "./harness.js";

const OWN_NAMES = ["count […Customer…]", "count […Order…]", "insert […Customer…]", "insert […Order…]"];
const ownNames = (names) => names.filter((name) => name.includes("[…")).map((name) => name.replace(/.*::/, "")).sort();
const svgLabels = (page) => page.evaluate(() => [...document.querySelectorAll("#frames text")].map((text) => text.textContent));
const svgTitle = (page, name) => page.evaluate((name) => [...document.querySelectorAll("title")].find((it) => it.textContent.startsWith(name)).textContent, name);

async function search(page, text) {
  await viewAfter(page, () => page.fill("#search", text));
  return listed(page);
}

onPage("each box and row has the function's own name, and what tells it from its namesakes", "templates", async (page) => {
  assert.ok((await listed(page)).includes("shop::storage::Repository::insert […Order…]"));
  assert.deepEqual(ownNames(await labels(page, "#timeline")), OWN_NAMES);
  await page.setViewportSize({ width: 800, height: 800 });
  await page.waitForFunction(() => innerWidth === 800);
  await settled(page);
  assert.deepEqual(ownNames(await listed(page)), OWN_NAMES);
  const isCut = (names) => names.some((name) => name.getBoundingClientRect().right > name.closest("td").getBoundingClientRect().right);
  assert.ok(!(await page.locator("#functions td .name").evaluateAll(isCut)));
  const narrow = (await labels(page, "#flamegraph")).slice(1).filter((label) => !label.endsWith("%"));
  assert.ok(narrow.length > 2 && narrow.every((label) => /^(main|(.*::)?(in|co))/.test(label)), narrow.join());
}, { width: 1920 });

onPage("so has each box of an SVG, at any zoom, and its hover text has readable units", "templates.svg", async (page) => {
  await page.waitForFunction(() => document.querySelector("#frames").getAttribute("width") !== "1180");
  assert.deepEqual(ownNames(await svgLabels(page)), OWN_NAMES);
  assert.match(await svgTitle(page, "main"), /^main \([\d.]+ m?s, 100\.00%\)$/);
  await page.evaluate(() => [...document.querySelectorAll("#frames text")].find((it) => it.textContent.endsWith("count […Order…]")).dispatchEvent(new MouseEvent("click", { bubbles: true })));
  assert.ok((await svgLabels(page)).some((label) => /^shop::storage::Repository.*count/.test(label)));
}, { width: 1920 });

onPage("a name that is HTML stays text in an SVG", "hostile.svg", async (page) => {
  assert.ok((await svgLabels(page)).includes(`<img src=x onerror="document.title='owned'">`));
  assert.equal(await page.evaluate(() => document.querySelectorAll("img").length), 0);
});

onPage("the picture of a difference has both times on hover", "diff.svg", async (page) => {
  assert.match(await svgTitle(page, "start_up"), /^start_up \([\d.]+ ms to [\d.]+ m?s; \+\d+%\. In itself [\d.]+ ms to [\d.]+ m?s; \+\d+%\. That is .+\)$/);
});

onPage("Enter takes the exact match, even at once", "crowd", async (page) => {
  await page.evaluate(() => {
    const input = document.querySelector("#search");
    input.value = "run";
    input.dispatchEvent(new Event("input"));
    input.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
  });
  await settled(page);
  assert.deepEqual((await listed(page)).sort(), ["run", "run_all"]);
  assert.equal(await page.textContent("#selected"), "run");
});

onPage("search takes parts of names, patterns and threads, and offers the nearest names", "crowd", async (page) => {
  assert.deepEqual(await search(page, "EAF"), ["leaf"]);
  assert.deepEqual((await search(page, "s*p*")).sort(), ["sleeper", "step"]);
  await search(page, "descned");
  assert.match(await page.textContent("#functions p"), /the nearest is descend/);
  await search(page, "worker-37");
  assert.match(await page.textContent(".found-threads"), /^1 thread:worker-37/);
  assert.ok(!(await texts(page, ".label .title")).includes("worker-37"));
  await click(page, "#search");
  await press(page, "Enter");
  assert.ok((await texts(page, ".label .title")).includes("worker-37"));
});

onPage("search finds the members of a template by their plain name", "templates", async (page) => {
  assert.deepEqual(ownNames(await search(page, "Repository::count")), OWN_NAMES.slice(0, 2));
});
