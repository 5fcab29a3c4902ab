// Loading, zooming, the address and the history.

import assert from "node:assert/strict";
import { back, bar, choose, click, drag, hover, labels, listed, picture, point, press, reload, texts, viewAfter } from "./actions.js";
import { onPage } from "./harness.js";

onPage("it loads, and names what the pointer is on", "requests", async (page) => {
  assert.match(await page.textContent("#facts"), /6,00\d,\d{3} events · 1 thread/);
  assert.equal((await listed(page)).length, 8);
  // A busy machine can have made the program wait.
  assert.deepEqual((await texts(page, "#legend > span")).filter((it) => it !== "waiting for the collector"), ["mark"]);
  assert.equal((await hover(page, ...(await point(page, 0.5, 0))))[0], "main");
  assert.match((await hover(page, ...(await bar(page, "#flamegraph", "handle")))).join(), /^handle,.*requests\.c:15,.*200 calls/);
  await press(page, "?");
  assert.ok(await page.isVisible("#help"));
  const rounded = await page.evaluate(async () => [999_949, 999_960, 99_996, 999.7].map((await import(new URL("format.js", location))).duration));
  assert.deepEqual(rounded, ["999.9 µs", "1.00 ms", "100.0 µs", "1.00 µs"]);
});

onPage("the mouse and the keys zoom and pan, the address holds the view, and Back undoes each step", "requests", async (page) => {
  const whole = await picture(page, "#timeline");
  await page.mouse.move(...(await point(page, 0.5, 1)));
  const wheeled = await viewAfter(page, () => page.mouse.wheel(0, -300));
  assert.notEqual(await picture(page, "#timeline"), whole);
  const closer = await viewAfter(page, () => page.keyboard.press("w"));
  assert.ok(closer.width < wheeled.width && +closer.from > +wheeled.from);
  const later = await viewAfter(page, () => page.keyboard.press("d"));
  assert.ok(+later.from > +closer.from && Math.abs(later.width - closer.width) <= 1);
  const dragged = await viewAfter(page, async () => drag(page, await point(page, 0.5, 1), await point(page, 0.6, 1)));
  assert.ok(Math.abs(later.from - dragged.from - later.width / 10) < later.width / 100);

  const range = await page.textContent("#range");
  await reload(page);
  assert.equal(await page.textContent("#range"), range);
  for (const earlier of [later, closer, wheeled]) assert.deepEqual(await back(page), earlier);
  await back(page);
  assert.equal(await picture(page, "#timeline"), whole);
});

onPage("Back undoes a zoom of the flamegraph", "requests", async (page) => {
  const [whole, flush] = [await labels(page, "#flamegraph"), await bar(page, "#flamegraph", "flush")];
  await viewAfter(page, () => page.mouse.click(...flush));
  assert.match((await labels(page, "#flamegraph"))[0], /^◂/);
  await back(page);
  assert.deepEqual(await labels(page, "#flamegraph"), whole);
});

onPage("a tooltip follows a zoom, and gives the file and the line", "templates", async (page) => {
  const [x, y] = await bar(page, "#timeline", "shop::storage::Repository::insert […Order…]");
  const first = await hover(page, x, y);
  assert.match(first.join(), /Repository::insert \[…Order…\],.*templates\.cpp:14,/);
  await page.mouse.move(...(await point(page, 0.999, 1)));
  await press(page, "w", "w", "w", "w", "w", "w");
  assert.notEqual((await hover(page, x, y))[0], first[0]);
  await press(page, "0");
  assert.equal(await page.textContent("#tooltip .name"), first[0]);
}, { width: 1920 });

onPage("an address that was cut off shows what is left of it", "requests", async (page) => {
  assert.match(await page.textContent("#range"), /^\d[\d.]* m?s in view$/);
  assert.ok((await listed(page)).includes("flush"));
}, { fragment: "#sort=cal&function=999&tab=sou&root=1,x&from=20000000&to=30&thread=0&start=30000000&end=4" });

onPage("the table sorts either way", "requests", async (page) => {
  const heading = page.locator("#functions th").getByText("Calls", { exact: true });
  await click(page, heading);
  const descending = await listed(page);
  await click(page, heading);
  assert.equal(descending[0], "check");
  assert.deepEqual(await listed(page), descending.reverse());
});

onPage("there are two themes", "templates", async (page) => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const [light, drawn] = [await background(), await picture(page, "#flamegraph")];
  await click(page, "#theme");
  assert.notEqual(await background(), light);
  assert.notEqual(await picture(page, "#flamegraph"), drawn);
});

onPage("a name that is HTML stays text", "hostile", async (page) => {
  const name = `<img src=x onerror="document.title='owned'">`;
  await click(page, page.locator("#functions td .name", { hasText: "<img" }));
  assert.equal(await page.textContent("#selected"), name);
  await press(page, "x");
  await click(page, page.getByRole("menuitem", { name: "Focus" }));
  assert.match(await page.textContent("#chips"), /<img src=x/);
  await choose(page, "handle", "callers");
  assert.deepEqual(await texts(page, "#callee-table .name"), [name]);
  assert.equal(await page.locator("img, b").count(), 0);
  assert.equal(await page.title(), "./html '<b>' – tracer");
}, { width: 1600 });

onPage("an empty trace says why", "empty", async (page) => {
  assert.match(await page.textContent("#why-empty"), /compile it with -finstrument-functions/);
  assert.ok(await page.isHidden("#search"));
});
