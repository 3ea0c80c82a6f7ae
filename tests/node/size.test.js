// The dashboard of a server with 100 views, one of which has 100,000 rows and is written to all the while.
// What the page should show is worked out from `totals`, a plain copy of that view.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { cells, eventually, launch, openPage, shows } from "./browser.js";
import { startServer } from "./server.js";

const ACCOUNTS = 100_000;
const REPORTS = 99;
const PAGE_ROWS = 100;
const WRITE_MS = 200;
const report = (number) => `quarterly_revenue_by_region_and_product_line_${number}_final`;

const browser = await launch();
after(() => browser.close());
const server = await startServer({ after });
/** Each account's total, by its number. */
const totals = Array.from({ length: ACCOUNTS }, (_, account) => (account * 37) % 1000);
await server.sql(`
  CREATE TABLE payments (account INT, amount INT);
  CREATE TABLE facts (n INT);
  INSERT INTO payments SELECT n, (n * 37) % 1000 FROM generate_series(0, ${ACCOUNTS - 1}) AS s(n);
  CREATE MATERIALIZED VIEW totals AS SELECT account, SUM(amount) AS total FROM payments GROUP BY account`);
for (let number = 1; number <= REPORTS; number++) {
  // Every tenth report reads the one before it, so that a lineage has some depth.
  const input = number % 10 === 0 ? report(number - 1) : "facts";
  await server.sql(`CREATE MATERIALIZED VIEW ${report(number)} AS SELECT n FROM ${input} WHERE n > ${number}`);
}

async function pay(account, amount) {
  await server.sql(`INSERT INTO payments VALUES (${account}, ${amount})`);
  totals[account] += amount;
}

/** Opens the page, and pays into scattered accounts until the test ends. */
async function openUnderWrites(t, fragment) {
  let isWriting = true;
  const writer = (async () => {
    for (let count = 1; isWriting; count++) {
      await pay((count * 7919) % ACCOUNTS, 1);
      await pause(WRITE_MS);
    }
  })();
  t.after(async () => {
    isWriting = false;
    await writer;
  });
  return openPage(t, browser, server.url + fragment);
}

const rows = () => totals.map((total, account) => [account, total]);
const richestFirst = (a, b) => b[1] - a[1] || a[0] - b[0];

/** Waits for the page to show a page of `expected()`, which the writes keep changing. */
async function showsPage(page, number, expected) {
  const mismatch = async () => {
    const shown = (await cells(page)).join(" ");
    const wanted = expected().slice((number - 1) * PAGE_ROWS, number * PAGE_ROWS).join(" ");
    return shown === wanted ? null : { shown, wanted };
  };
  await eventually(mismatch, null);
}

test("a large view keeps its rows in place under writes, and an updated row stays", async (t) => {
  const page = await openUnderWrites(t, "#view=totals");
  await showsPage(page, 1, rows);
  await shows(page, "#table .count", "1–100 of 100,000 rows");
  await page.locator("#table tbody").evaluate((body) => {
    window.moves = 0;
    new MutationObserver((changes) => (window.moves += changes.length)).observe(body, { childList: true });
  });
  for (const account of [3, 50, 99]) {
    await pay(account, 5000);
    await showsPage(page, 1, rows);
  }
  assert.equal(await page.evaluate(() => window.moves), 0);
  await shows(page, "#freshness", /^Live$/);
});

test("every page can be reached, in any order, and stays live", async (t) => {
  const page = await openUnderWrites(t, "#view=totals");
  await page.getByRole("button", { name: "Last page" }).click();
  await showsPage(page, 1000, rows);
  await page.getByRole("spinbutton", { name: "Page" }).fill("437");
  await page.keyboard.press("Enter");
  await shows(page, "#table .count", "43,601–43,700 of 100,000 rows");
  await pay(43_650, 7);
  await showsPage(page, 437, rows);

  const sorted = () => rows().sort(richestFirst);
  await page.getByRole("button", { name: /^total / }).click({ clickCount: 2 });
  await showsPage(page, 1, sorted);
  await page.getByRole("button", { name: "Next page" }).click();
  await showsPage(page, 2, sorted);
  await pay(77_777, 1_000_000);
  await showsPage(page, 2, sorted);
});

test("a filter reaches every row, and the export has all of its pages", async (t) => {
  const page = await openUnderWrites(t, "#view=totals&sort=account&desc=1&filter=account:ge:98500");
  const passing = () => rows().filter(([account]) => account >= 98_500).reverse();
  await showsPage(page, 1, passing);
  await shows(page, "#table .count", "1–100 of 1,500 rows");
  await page.getByRole("button", { name: "Export" }).click();
  const started = page.waitForEvent("download");
  await page.getByRole("button", { name: "Download CSV" }).click();
  const lines = (await readFile(await (await started).path(), "utf8")).trim().split(/\r?\n/);
  const accounts = lines.map((line) => line.split(",")[0]);
  assert.deepEqual(accounts, ["account", ...passing().map(([account]) => String(account))]);

  await page.getByRole("button", { name: /Remove/ }).click();
  await shows(page, "#table .count", "1–100 of 100,000 rows");
});

test("a page that runs out of rows gives way to the last one, and large rows get smaller pages", async (t) => {
  const small = await startServer(t);
  await small.sql(`
    CREATE TABLE t (n INT); INSERT INTO t SELECT n FROM generate_series(1, 250) AS s(n);
    CREATE VIEW wide AS SELECT n, REPEAT('x', 3000000) AS filler FROM t WHERE n <= 5`);
  const page = await openPage(t, browser, `${small.url}#view=t`);
  await page.getByRole("button", { name: "Last page" }).click();
  await shows(page, "#table .count", "201–250 of 250 rows");
  await small.sql("DELETE FROM t WHERE n > 101");
  await eventually(() => cells(page), [["101"]]);
  await page.getByRole("link", { name: /wide/ }).click();
  await shows(page, "#table .count", "of 5 rows");
  await page.getByRole("button", { name: "Last page" }).click();
  await eventually(async () => (await cells(page)).at(-1)[0], "5");
});

test("search finds a view, and the graph shows its lineage with whole names", async (t) => {
  const page = await openUnderWrites(t, "#view=totals");
  const names = () => page.locator(".node strong").allTextContents();
  await eventually(names, ["payments", "totals"]);
  await page.keyboard.press("Control+k");
  await page.keyboard.type("no such thing");
  await shows(page, "#found", "Nothing has that name");
  await page.getByRole("combobox", { name: "Find by name" }).fill("9_final REVENUE");
  const nines = Array.from({ length: 10 }, (_, tens) => report(tens * 10 + 9));
  await eventually(() => page.locator("#matches strong").allTextContents(), nines);
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  await shows(page, "#name", report(19));
  await eventually(names, ["facts", report(19), report(20)]);
  const isCut = (all) => all.some((name) => name.scrollWidth > name.clientWidth);
  assert.equal(await page.locator(".node strong").evaluateAll(isCut), false);
});

test("the whole graph fits, zooms, pans, and is one stop for the Tab key", async (t) => {
  const page = await openUnderWrites(t, "#view=totals");
  await page.getByRole("button", { name: "Lineage" }).click();
  await eventually(() => page.locator(".node").count(), REPORTS + 3);
  const frame = await page.locator("#graph").boundingBox();
  const inSight = () => page.locator(".node").evaluateAll((cards, { x, y, width, height }) => {
    const isInside = (box) => box.left >= x && box.right <= x + width && box.top >= y && box.bottom <= y + height;
    return cards.filter((card) => isInside(card.getBoundingClientRect())).length;
  }, frame);
  await page.getByRole("button", { name: "Fit" }).click();
  assert.equal(await inSight(), REPORTS + 3);

  await page.keyboard.press("Tab");
  assert.equal(await page.locator(".node:focus strong").textContent(), "totals");
  for (let presses = 0; presses < 4; presses++) await page.keyboard.press("+");
  assert.ok((await inSight()) < REPORTS / 2);
  await page.keyboard.press("Tab");
  assert.equal(await page.locator("#relation :focus").count(), 1);

  const card = page.locator(".node").first();
  const before = await card.boundingBox();
  await page.mouse.move(frame.x + 600, frame.y + 200);
  await page.mouse.down();
  await page.mouse.move(frame.x + 560, frame.y + 170, { steps: 3 });
  await page.mouse.up();
  const moved = await card.boundingBox();
  assert.deepEqual([before.x - moved.x, before.y - moved.y].map(Math.round), [40, 30]);
  assert.equal(await page.locator("#name").textContent(), "totals");
});

test("a view's operators show their rows, memory and time", async (t) => {
  const page = await openUnderWrites(t, "#view=totals&tab=operators");
  await shows(page, "#operators", "of processor time in all");
  const [, held, memory, time] = (await cells(page, "#operators")).find(([name]) => /aggregate/i.test(name));
  assert.equal(held, ACCOUNTS.toLocaleString("en"));
  assert.match(memory, /^[\d.]+ MiB$/);
  assert.ok(parseFloat(time) > 0, time);
});
