// A trace with many threads.

import assert from "node:assert/strict";
import { back, click, point, press, reload, texts, viewAfter } from "./actions.js";
import { settled } from "./browser.js";
import { onPage } from "./harness.js";

const shown = (page) => texts(page, ".label .title");
const label = (page, name) => page.locator(".label").filter({ has: page.getByText(name, { exact: true }) });
const scrollTo = (page, top) => viewAfter(page, () => page.locator("#timeline").evaluate((timeline, top) => timeline.scrollTo(0, top), top));

onPage("the same threads are in view after a zoom, a reload and Back", "crowd", async (page) => {
  assert.match(await page.textContent("#range"), /in view, 43 threads summed$/);
  await scrollTo(page, 2100);
  const rows = await shown(page);
  assert.ok(rows.includes("worker-30"), rows.join());
  await page.mouse.move(...(await point(page, 0.5, 3)));
  await press(page, "w");
  assert.deepEqual(await shown(page), rows);
  await reload(page);
  assert.deepEqual(await shown(page), rows);
  await back(page);
  assert.deepEqual(await shown(page), rows);
});

onPage("a thread's name stays with its rows", "crowd", async (page) => {
  await viewAfter(page, () => page.fill("#find-threads", "worker-3*"));
  await click(page, label(page, "worker-30").getByText("10 deeper"));
  await scrollTo(page, 250);
  const [timeline, name] = [await page.locator("#timeline").boundingBox(), await label(page, "worker-30").boundingBox()];
  assert.equal(Math.round(name.y - timeline.y), 22);
});

onPage("threads are found, sorted, pinned and hidden, and idle ones start folded", "crowd", async (page) => {
  await viewAfter(page, () => page.fill("#find-threads", "SLEEP"));
  assert.deepEqual(await texts(page, ".label .title[aria-expanded=false]"), ["sleeper", "sleeper"]);
  await click(page, "#unhide");
  await page.selectOption("#order", "events");
  await settled(page);
  assert.deepEqual((await shown(page)).slice(0, 2), ["worker-30", "worker-40"]);
  await click(page, label(page, "worker-30").getByText("hide"));
  await click(page, label(page, "worker-39").getByText("pin"));
  assert.deepEqual((await shown(page)).slice(0, 3), ["worker-39", "worker-40", "worker-38"]);
  await scrollTo(page, 1500);
  await reload(page);
  const rows = await shown(page);
  assert.ok(rows[0] === "worker-39" && !rows.includes("worker-40"), rows.join());
  assert.equal(await page.textContent("#unhide"), "Show 1 hidden thread");
});
