// Uses the viewer as a person would. Its arguments are the addresses of three viewers: of a trace of
// tests/programs/requests.c, of one in which a function's name is HTML, and of an empty one.

import assert from "node:assert/strict";
import { settled } from "./browser.js";
import { onPage } from "./harness.js";

const [requests, hostile, empty] = process.argv.slice(2);

/** Does something, and returns the view that the address bar then holds. */
async function viewAfter(page, action) {
  const before = new URL(page.url()).hash;
  await action();
  await page.waitForFunction((before) => location.hash !== before, before);
  await settled(page);
  const view = Object.fromEntries(new URLSearchParams(new URL(page.url()).hash.slice(1)));
  return { ...view, width: view.to - view.from };
}

const listed = (page) => page.locator("#functions td.name").allTextContents();
const picture = (page, canvas) => page.locator(canvas).evaluate((canvas) => canvas.toDataURL());

/** A point of the timeline, by its part of the width and its depth in the first thread. */
async function point(page, part, depth) {
  const box = await page.locator("#timeline").boundingBox();
  return [box.x + box.width * part, box.y + 22 + 30 + 18 * depth + 9];
}

async function choose(page, name) {
  await viewAfter(page, () => page.locator("#functions td.name").getByText(name, { exact: true }).click());
}

onPage("it loads, and names what the pointer is on", requests, async (page) => {
  assert.match(await page.textContent("#facts"), /6,00\d,\d{3} events · 1 thread/);
  assert.equal((await listed(page)).length, 8);
  await page.mouse.move(...(await point(page, 0.5, 0)));
  assert.equal(await page.textContent("#tooltip .name"), "main");
  const flame = await page.locator("#flamegraph canvas").boundingBox();
  await page.mouse.move(flame.x + 20, flame.y + 2 * 18 + 9);
  assert.match(await page.textContent("#tooltip"), /^handle.*200 calls/);
});

onPage("the mouse and the keys zoom and pan, and the address holds the view", requests, async (page) => {
  const whole = await picture(page, "#timeline canvas");
  await page.mouse.move(...(await point(page, 0.5, 1)));
  const wheeled = await viewAfter(page, () => page.mouse.wheel(0, -300));
  assert.notEqual(await picture(page, "#timeline canvas"), whole);
  const closer = await viewAfter(page, () => page.keyboard.press("w"));
  assert.ok(closer.width < wheeled.width && +closer.from > +wheeled.from);
  const later = await viewAfter(page, () => page.keyboard.press("d"));
  assert.ok(+later.from > +closer.from && Math.abs(later.width - closer.width) <= 1);
  const dragged = await viewAfter(page, async () => {
    await page.mouse.down();
    await page.mouse.move(...(await point(page, 0.6, 1)));
    await page.mouse.up();
  });
  assert.ok(Math.abs(later.from - dragged.from - later.width / 10) < later.width / 100);

  const range = await page.textContent("#range");
  await page.reload();
  await settled(page);
  assert.equal(await page.textContent("#range"), range);
  assert.equal((await viewAfter(page, () => page.keyboard.press("0"))).from, undefined);
  assert.equal(await picture(page, "#timeline canvas"), whole);
});

onPage("search narrows the table, and an unknown name gets the nearest", requests, async (page) => {
  await page.keyboard.press("/");
  await viewAfter(page, () => page.keyboard.insertText("ST"));
  assert.deepEqual((await listed(page)).sort(), ["start_up", "store"]);
  await viewAfter(page, () => page.fill("#search", "flsuh"));
  assert.match(await page.textContent("#functions p"), /the nearest are flush/);
});

onPage("the table sorts", requests, async (page) => {
  await viewAfter(page, () => page.getByRole("button", { name: "Calls", exact: true }).click());
  assert.equal((await listed(page))[0], "check");
});

onPage("a function leads to its source, its slowest calls, and the profile of one of those", requests, async (page) => {
  await viewAfter(page, () => page.click("[data-tab=source]"));
  const prompt = page.locator("#source").getByText("Select a function");
  assert.ok(await prompt.isVisible());
  await viewAfter(page, () => page.click("[data-tab=functions]"));
  await choose(page, "handle");
  await viewAfter(page, () => page.click("[data-tab=source]"));
  assert.ok((await prompt.isHidden()) && (await page.isVisible(".line.here")));
  assert.match(await page.textContent(".line.here"), /static void handle\(int id\)/);
  await viewAfter(page, () => page.click("[data-tab=slowest]"));
  await viewAfter(page, () => page.locator(".call").filter({ has: page.getByText("request = 7", { exact: true }) }).click());
  assert.match(await page.textContent(".call[aria-current=true]"), /flush 1 call, typically 0/);
  assert.equal((await listed(page))[0], "flush");

  const [x, y] = await point(page, 0.5, 3);
  await viewAfter(page, () => page.mouse.click(x, y));
  assert.equal(await page.textContent("#selected"), "flush");
  assert.equal((await viewAfter(page, () => page.goBack())).start, undefined);
});

onPage("a range can be selected, and calls that are too short to draw are there as a count", requests, async (page) => {
  await choose(page, "validate");
  await viewAfter(page, () => page.click("[data-tab=slowest]"));
  await viewAfter(page, () => page.locator(".call", { hasText: "3,000,000 calls" }).click());
  const counts = [];
  for (let part = 0.1; part < 0.9; part += 0.02) {
    await page.mouse.move(...(await point(page, part, 3)));
    counts.push(await page.textContent("#tooltip"));
  }
  assert.ok(counts.some((text) => /^check × [\d,]{3,}/.test(text)), counts.join());
  const selected = await viewAfter(page, async () => {
    await page.keyboard.down("Shift");
    await page.mouse.down();
    await page.mouse.move(...(await point(page, 0.5, 3)));
    await page.mouse.up();
  });
  assert.ok(selected.thread === undefined && +selected.from < +selected.start && +selected.start < +selected.end);
  assert.match(await page.textContent("#range"), /selected$/);
  assert.ok(!(await listed(page)).includes("flush"));
});

onPage("there are two themes", requests, async (page) => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const [light, drawn] = [await background(), await picture(page, "#flamegraph canvas")];
  await page.click("#theme");
  await settled(page);
  assert.notEqual(await background(), light);
  assert.notEqual(await picture(page, "#flamegraph canvas"), drawn);
});

onPage("a name that is HTML stays text", hostile, async (page) => {
  const name = `<img src=x onerror="document.title='owned'">`;
  await choose(page, name);
  assert.equal(await page.textContent("#selected"), name);
  await choose(page, "handle");
  await viewAfter(page, () => page.click("[data-tab=slowest]"));
  assert.ok((await page.locator(".call .name").evaluateAll((all) => all.map((it) => it.parentElement.title))).join().includes(name));
  assert.equal(await page.locator("img, b").count(), 0);
  assert.equal(await page.title(), "./html '<b>' – tracer");
});

onPage("an empty trace says why", empty, async (page) => {
  await page.waitForSelector("#empty:not([hidden])");
  assert.match(await page.textContent("#why-empty"), /compile it with -finstrument-functions/);
  assert.ok(await page.isHidden("#search"));
}, { isEmpty: true });
