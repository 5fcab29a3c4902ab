// What a person does on the page, and sees there.

import assert from "node:assert/strict";
import { settled } from "./browser.js";

/** The view that the address bar holds. */
export async function view(page) {
  const values = Object.fromEntries(new URLSearchParams((await page.evaluate(() => location.hash)).slice(1)));
  return { ...values, width: values.to - values.from };
}

/** Does something that changes the view, and returns the new one. */
export async function viewAfter(page, action) {
  const before = await page.evaluate(() => location.hash);
  await action();
  await page.waitForFunction((before) => location.hash !== before, before);
  await settled(page);
  return view(page);
}

export async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
  await settled(page);
}

export async function click(page, target) {
  await (typeof target === "string" ? page.locator(target) : target).click();
  await settled(page);
}

export async function hover(page, x, y) {
  await page.mouse.move(x, y);
  await settled(page);
  return (await page.isVisible("#tooltip")) ? page.locator("#tooltip > div").allTextContents() : [];
}

export async function drag(page, from, to) {
  await page.mouse.move(...from);
  await page.mouse.down();
  await page.mouse.move(...to, { steps: 2 });
  await page.mouse.up();
  await settled(page);
}

export async function reload(page) {
  await page.reload();
  await settled(page);
}

export const back = (page) => viewAfter(page, () => page.evaluate(() => history.back()));
export const texts = (page, selector) => page.locator(`${selector}:visible`).allTextContents();
export const listed = (page) => texts(page, "#functions td .name");
export const picture = (page, part) => page.locator(`${part} canvas`).evaluate((canvas) => canvas.toDataURL());
export const row = (page, name, pane = "#functions") => page.locator(`${pane} tbody tr`).filter({ has: page.getByText(name, { exact: true }) });
export const openTab = (page, tab) => click(page, `[data-tab=${tab}]`);

/** Selects a function by its row, and opens a tab. */
export async function choose(page, name, tab) {
  if (await page.isHidden("#functions")) await openTab(page, "functions");
  await click(page, row(page, name).locator(".name"));
  if (tab) await openTab(page, tab);
}

/** What has been drawn inside a canvas, with the places in the window. */
export function drawn(page, part, kind = "fillText") {
  return page.locator(`${part} canvas`).evaluate((canvas, kind) => {
    const { left, top, height } = canvas.getBoundingClientRect();
    return canvas.drawn.filter((it) => it.kind === kind && it.y >= 0 && it.y < height).map((it) => ({ ...it, x: it.x + left, y: it.y + top }));
  }, kind);
}

export const labels = async (page, part) => (await drawn(page, part)).map((it) => it.text);

/** A point on the first bar with that label. */
export async function bar(page, part, label) {
  const found = (await drawn(page, part)).find((it) => it.text === label);
  assert.ok(found, `no ${label} among ${await labels(page, part)}`);
  return [Math.round(found.x + 4), Math.round(found.y)];
}

/** A point of the timeline, by its part of the width and its depth in the first thread. */
export async function point(page, part, depth) {
  const box = await page.locator("#timeline").boundingBox();
  return [Math.round(box.x + box.width * part), Math.round(box.y + 22 + 30 + 18 * depth + 9)];
}

/** The name of the call that has the selection's outline, by the tooltip in its middle. */
export async function outlined(page) {
  const [outline, ...others] = await drawn(page, "#timeline", "strokeRect");
  assert.ok(outline && others.length === 0);
  return (await hover(page, Math.round(outline.x + outline.width / 2), Math.round(outline.y + 9)))[0];
}
