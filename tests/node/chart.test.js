// Charts of tables and views. What they should show is worked out here, from the rows that were written.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { eventually, launch, openPage, shows } from "./browser.js";
import { addFilter, bars, colours, legend, sweep, ticks } from "./chart-page.js";
import { startServer } from "./server.js";

const browser = await launch();
after(() => browser.close());

const SALES = `
  CREATE TABLE sales (id INTEGER PRIMARY KEY, shop TEXT, item TEXT, amount DECIMAL(12,2));
  INSERT INTO sales VALUES (1, 'north', 'mug', 10), (2, 'north', 'pan', 20.5), (3, 'north', 'mug', 4),
    (4, 'south', 'mug', 1000), (5, NULL, 'pan', 7), (6, 'west', 'pan', -50), (7, 'west', 'mug', NULL);`;

const grouped = (number) => number.toLocaleString("en-US");
const pick = (page, name, label) => page.getByRole("combobox", { name, exact: true }).selectOption({ label });

/** The sum of `amountOf` for each `keyOf`. */
function sums(rows, keyOf, amountOf) {
  const totals = new Map();
  for (const row of rows) totals.set(keyOf(row), (totals.get(keyOf(row)) ?? 0) + amountOf(row));
  return totals;
}

async function chart(t, sql, link, options = {}) {
  const server = await startServer(t);
  await server.sql(sql);
  const settings = { locale: "en-US", timezoneId: "America/Lima", ...options };
  return { server, page: await openPage(t, browser, `${server.url}#tab=chart&${link}`, settings) };
}

test("a category has one bar, with the sum of its rows or the aggregate that was picked", async (t) => {
  const { page } = await chart(t, SALES, "view=sales");
  await page.getByRole("figure", { name: "Chart of amount by shop" }).waitFor();
  const shops = [["south", "1,000.00"], ["north", "34.50"], ["NULL", "7.00"], ["west", "-50.00"]];
  await eventually(() => bars(page), shops);
  const boxes = await page.locator(".bar-track > span").evaluateAll((all) => (
    all.map((bar) => bar.getBoundingClientRect().toJSON())));
  const [south, , , west] = boxes;
  assert.ok(Math.abs(south.width / west.width - 1000 / 50) < 0.1, "lengths are in proportion");
  assert.ok(Math.abs(west.right - south.left) < 1, "a loss lies to the left of zero");

  await pick(page, "Aggregate", "average of");
  await eventually(async () => (await bars(page))[1], ["north", "11.5"]);
  await pick(page, "Aggregate", "count of rows");
  await pick(page, "by", "item");
  await eventually(() => bars(page), [["mug", "4"], ["pan", "3"]]);
  await addFilter(page, "shop", "=", "north", "south");
  await eventually(() => bars(page), [["mug", "3"], ["pan", "1"]]);
  await page.reload();
  await eventually(() => bars(page), [["mug", "3"], ["pan", "1"]]);
  await addFilter(page, "amount", ">", "5000");
  await shows(page, "#chart", "No rows to chart.");
});

test("series have a legend, and colours that stay theirs", async (t) => {
  const view = "CREATE MATERIALIZED VIEW v AS SELECT shop, item, SUM(amount) AS amount FROM sales GROUP BY 1, 2";
  const { server, page } = await chart(t, SALES + view, "view=v");
  await page.getByRole("figure", { name: "Chart of amount by shop and item" }).waitFor();
  await page.locator(".bar-row", { hasText: "north" }).hover();
  await eventually(() => legend(page), ["north", "mug", "14.00", "pan", "20.50"]);
  const before = await colours(page);
  assert.notEqual(before.mug, before.pan);
  const piece = page.getByRole("img", { name: "pan: 20.50" });
  assert.equal(await piece.evaluate((bar) => getComputedStyle(bar).backgroundColor), before.pan);

  await page.mouse.move(0, 0);
  // The tools sell 10, 20 and so on. Beside mugs and pans there is room for six, which leaves out 10 to 40.
  await server.sql(`INSERT INTO sales SELECT 100 + n, 'east', 'tool ' || n, 10 * n FROM generate_series(1, 10) AS g(n);
    UPDATE sales SET amount = 2000 WHERE id = 5`);
  await eventually(async () => (await bars(page))[2], ["east", "550.00"]);
  await page.locator(".bar-row", { hasText: "east" }).hover();
  const tools = [5, 6, 7, 8, 9, 10].flatMap((n) => [`tool ${n}`, `${10 * n}.00`]);
  await eventually(() => legend(page), ["east", "mug", "–", "pan", "–", ...tools, "4 others", "100.00"]);
  const now = await colours(page);
  assert.deepEqual([now.mug, now.pan], [before.mug, before.pan]);
  assert.equal(new Set(Object.values(now)).size, 9);

  await pick(page, "Aggregate", "greatest");
  await shows(page, "figcaption", "The largest 8 of 12 values of item are drawn.");
  assert.deepEqual((await bars(page)).find(([shop]) => shop === "north"), ["north", "14.00", "20.50"]);
});

test("a chart of 100,000 rows under writes has all of them", async (t) => {
  const size = 100_000;
  const start = Date.UTC(2024, 0, 1);
  const rows = Array.from({ length: size }, (_, n) => (
    { customer: `c${n}`, at: new Date(start + n * 7 * 60_000), spent: (n * 7919) % 100_003 }));
  const { server, page } = await chart(t, `
    CREATE TABLE visits (customer TEXT PRIMARY KEY, at TIMESTAMP, spent BIGINT);
    INSERT INTO visits SELECT 'c' || n, TIMESTAMP '2024-01-01' + n * INTERVAL '7 minutes', n * 7919 % 100003
      FROM generate_series(0, ${size - 1}) AS g(n);
    CREATE MATERIALIZED VIEW customers AS
      SELECT customer, MIN(at) AS first_seen, SUM(spent) AS spent FROM visits GROUP BY customer`, "view=customers");
  const ranking = () => rows.toSorted((a, b) => b.spent - a.spent);
  const expected = () => {
    const ranked = ranking();
    const rest = ranked.slice(20).reduce((sum, { spent }) => sum + spent, 0);
    const note = `The largest 20 of 100,000 values of customer. The other 99,980 come to ${grouped(rest)}.`;
    return [ranked.slice(0, 20).map(({ customer, spent }) => [customer, grouped(spent)]), note];
  };
  // The bars and their note are read in one step, as they must be of one epoch.
  const shown = () => page.evaluate(() => [
    Array.from(document.querySelectorAll(".bar-row"), ({ firstChild, lastChild }) => (
      [firstChild.textContent, lastChild.textContent])),
    document.querySelector("figcaption")?.textContent,
  ]);
  const write = async (turn) => {
    const row = rows[(turn * 31_337) % size];
    row.spent = turn % 3 ? 200_000 + turn : 0;
    await server.sql(`UPDATE visits SET spent = ${row.spent} WHERE customer = '${row.customer}'`);
  };
  await eventually(shown, expected());
  const states = new Set([JSON.stringify(expected())]);
  const seen = new Set();
  let turn = 0;
  while (seen.size < 3) {
    await write(++turn);
    states.add(JSON.stringify(expected()));
    const state = JSON.stringify(await shown());
    assert.ok(states.has(state), `the chart shows what never was: ${state}`);
    seen.add(state);
    assert.ok(turn < 2000, "the chart does not follow the writes");
  }
  await eventually(shown, expected());

  await pick(page, "by", "first_seen");
  await shows(page, "figcaption", "One point per week;");
  await pick(page, "Step", "per month");
  await write(turn + 1);
  const month = ({ at }) => at.toLocaleDateString("en-US", { month: "short", year: "numeric", timeZone: "UTC" });
  const days = sums(rows, ({ at }) => at.toISOString().slice(0, 10), ({ spent }) => spent);
  const months = sums(days, ([day]) => month({ at: new Date(day) }), ([, spent]) => spent);
  await eventually(() => sweep(page), Array.from(months, ([name, spent]) => [name, grouped(spent)]));
  await pick(page, "Step", "per minute");
  await shows(page, "figcaption", "There are too many minutes to draw. One point per week;");

  await pick(page, "by", "spent");
  await pick(page, "Aggregate", "count of rows");
  await shows(page, "figcaption", "One point per 1000 of spent.");
  const counts = sums(rows, ({ spent }) => Math.floor(spent / 1000) * 1000, () => 1);
  const buckets = [...counts].sort(([a], [b]) => a - b).map(([at, n]) => [`${at} to under ${at + 1000}`, grouped(n)]);
  await eventually(async () => (await sweep(page)).filter(([, count]) => count !== "–"), buckets);
});

test("a chart of changes draws only those that happened, however the table is sorted", async (t) => {
  const sql = "CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (1), (20), (300)";
  const { server, page } = await chart(t, sql, "view=t&x=&y=n");
  const history = async () => (await sweep(page)).map(([, value]) => value);
  await eventually(history, ["321"]);
  await page.getByRole("tab", { name: "Table" }).click();
  await page.getByRole("button", { name: /^n INTEGER/ }).click({ clickCount: 2 });
  await page.getByRole("tab", { name: "Chart" }).click();
  await eventually(history, ["321"]);
  await server.sql("INSERT INTO t VALUES (5), (-5)");
  await server.sql("INSERT INTO t VALUES (4000)");
  await eventually(history, ["321", "4,321"]);
});

test("an axis follows the type and the grain of its values", async (t) => {
  const { page, server } = await chart(t, `
    CREATE TABLE years (year INTEGER PRIMARY KEY, n INTEGER); INSERT INTO years VALUES (2022, 1), (2023, 2), (2024, 3);
    CREATE TABLE one (day DATE, n INTEGER); INSERT INTO one VALUES ('2025-01-01', 1), ('2025-01-01', 2);
    CREATE TABLE months (month TIMESTAMP, n INTEGER);
    INSERT INTO months VALUES ('2026-11-01', 1), ('2026-12-01', 2), ('2027-01-01', 3);
    CREATE TABLE hours (at TIMESTAMPTZ, n INTEGER);
    INSERT INTO hours VALUES ('2025-01-31 22:30Z', 1), ('2025-01-31 22:45Z', 2), ('2025-02-01 01:10Z', 4),
      (NULL, 8), ('infinity', 16)`, "view=years");
  const open = (link) => page.goto(`${server.url}#tab=chart&${link}`);
  await eventually(() => ticks(page), ["2022", "2023", "2024"]);
  await open("view=one");
  await eventually(() => ticks(page), ["Jan 1 2025"]);
  assert.deepEqual(await sweep(page), [["Jan 1, 2025", "3"]]);
  await open("view=months");
  await eventually(() => ticks(page), ["Nov 2026", "Dec", "Jan 2027"]);
  assert.deepEqual(await sweep(page), [["Nov 2026", "1"], ["Dec 2026", "2"], ["Jan 2027", "3"]]);

  await open("view=hours&step=hour");
  await eventually(() => ticks(page), ["22:00 Jan 31, 2025", "23:00", "00:00 Feb 1, 2025", "01:00"]);
  // The hours with no rows are a gap in the line.
  const hours = [["Jan 31, 2025 10:00 PM", "3"], ["Jan 31, 2025 11:00 PM", "–"], ["Feb 1, 2025 1:00 AM", "4"]];
  assert.deepEqual(await sweep(page), hours);
  await shows(page, "figcaption", "Times are in UTC. Left out: rows whose at is NULL or has no place on the axis.");
});

test("lines are drawn in their legend's colours, in either theme and on a phone", async (t) => {
  const { page } = await chart(t, `
    CREATE TABLE t (day DATE, shop TEXT, n INTEGER, PRIMARY KEY (day, shop));
    INSERT INTO t VALUES ('2025-03-01', 'a', 1), ('2025-03-02', 'a', 5), ('2025-03-02', 'b', 2)`,
  "view=t", { viewport: { width: 390, height: 800 } });
  const undrawn = async () => page.evaluate((wanted) => {
    const canvas = document.querySelector(".lines canvas");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const drawn = new Set();
    for (let at = 0; at < data.length; at += 4) drawn.add(`rgb(${data.slice(at, at + 3).join(", ")})`);
    return wanted.filter((colour) => !drawn.has(colour));
  }, Object.values(await colours(page)));
  await eventually(() => legend(page), ["Mar 2, 2025", "a", "5", "b", "2"]);
  await eventually(undrawn, []);
  const light = await colours(page);
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notDeepEqual(await colours(page), light);
  await eventually(undrawn, []);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
});

test("a chart keeps names and values as text, and long numbers whole", async (t) => {
  const odd = `<img src=x><i>"':$1`;
  const name = `"${odd.replaceAll('"', '""')}"`;
  const value = `'${odd.replaceAll("'", "''")}'`;
  const { page } = await chart(t, `
    CREATE TABLE cells (${name} TEXT, x TEXT, y BIGINT, series DOUBLE);
    INSERT INTO cells VALUES (${value}, ${value}, 9007199254740993, 'NaN'), ('b', 'c', 1, 2.5)`,
  "view=cells&series=x");
  await eventually(() => bars(page), [[odd, "9,007,199,254,740,993"], ["b", "1"]]);
  assert.deepEqual(await legend(page), [odd, odd, "9,007,199,254,740,993", "c", "–"]);
  assert.equal(await page.locator("#chart :is(img, i)").count(), 0);
  await pick(page, "Show", "series");
  await eventually(() => bars(page), [["b", "2.5"], [odd, "NaN"]]);
});

test("a chart whose query fails says why, and comes back with its rows", async (t) => {
  const { server, page } = await chart(t, `
    CREATE TABLE t (day DATE, n INTEGER); INSERT INTO t VALUES ('2025-03-01', 4);
    CREATE VIEW v AS SELECT day, DIV(100, n) AS share FROM t`, "view=v");
  await eventually(() => legend(page), ["Mar 1, 2025", "share", "25"]);
  await server.sql("UPDATE t SET n = 0");
  await shows(page, "#chart [role=alert]", "division by zero");
  assert.deepEqual(await legend(page), []);
  await server.sql("UPDATE t SET n = 5");
  await eventually(() => legend(page), ["Mar 1, 2025", "share", "20"]);
  await shows(page, "#freshness", /^Live$/);
});

test("a huge or tiny number leaves room for the bars, and the empty string has a label", async (t) => {
  const { page } = await chart(t, `
    CREATE TABLE t (name TEXT, kind TEXT, n DOUBLE);
    INSERT INTO t VALUES ('huge', '', 1.5e300), ('', 'a', 2), ('tiny', 'a', 1e-300)`, "view=t&x=name&series=kind");
  await eventually(() => bars(page), [["huge", "1.5E300"], ["(empty)", "2.0"], ["tiny", "1E-300"]]);
  assert.ok((await legend(page)).includes("(empty)"));
  const [track, row] = await Promise.all([".bar-track", ".bar-row"].map((part) => (
    page.locator(part).first().boundingBox())));
  assert.ok(track.width > row.width / 2);
});

test("the axis of values has a tick at or beyond the least and the greatest", async (t) => {
  const { server, page } = await chart(t, `
    CREATE TABLE t (day DATE, n DOUBLE); INSERT INTO t VALUES ('2025-03-01', 0), ('2025-03-02', 0)`, "view=t");
  const cases = [
    [1, 460_000, "0 to 500K"], [-15_000, 135_000, "-50K to 150K"], [0.1, 0.3, "0 to 0.3"], [0, 0, "0 to 1"],
    [-7, -2, "-7 to 0"], [1, 1.3e300, "0E0 to 1.4E300"], [null, null, "0 to 1"],
  ];
  for (const [first, second, range] of cases) {
    await server.sql(`UPDATE t SET n = CASE WHEN day = '2025-03-01' THEN ${first}::DOUBLE ELSE ${second}::DOUBLE END`);
    const described = () => page.locator(".lines").getAttribute("aria-description");
    await eventually(described, `The axis of values runs from ${range}`);
  }
});
