// The metric explorer, and the formats that it shows values in.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { cells, eventually, launch, openPage, shows } from "./browser.js";
import { addFilter, bars, legend, removeFilter, sweep, ticks } from "./chart-page.js";
import { startServer } from "./server.js";

const browser = await launch();
after(() => browser.close());

const ORDERS = `
  CREATE TABLE orders (id INTEGER PRIMARY KEY, shop TEXT, placed DATE, amount DECIMAL(12,2), is_paid BOOLEAN);
  INSERT INTO orders VALUES (1, 'north', '2025-01-05', 1000, true), (2, 'north', '2025-02-01', 234.5, false),
    (3, 'south', '2025-02-09', 20, true);`;
const YAML = `
source: orders
comment: What the shops sold
fields:
  - {name: shop, expr: shop, display_name: Shop}
  - {name: placed, expr: placed, format: {type: date, date_format: locale_short_month}}
measures:
  - name: revenue
    expr: SUM(amount)
    display_name: Revenue
    comment: Before tax
    format: {type: currency, currency_code: USD}
  - name: paid share
    expr: COUNT(*) FILTER (WHERE is_paid) / COUNT(*)
    format: {type: percentage, decimal_places: {type: exact, places: 1}}
`;
const STORED = `materialization:
  materialized_views:
    - {name: by_shop, type: aggregated, dimensions: [shop], measures: [revenue, paid share]}
`;
const NORTH = ["north", "$1,234.50", "50.0%"];
const SOUTH = ["south", "$20.00", "100.0%"];

const metricView = (yaml, name = "sales") => `CREATE VIEW ${name} WITH METRICS LANGUAGE YAML AS $$${yaml}$$`;
const button = (page, name) => page.locator(".picker").getByRole("button", { name, exact: true });
const groups = async (page) => (await cells(page, "#explorer")).map((row) => (
  row.map((text) => text.replace(/\s/g, " "))));

async function explore(t, { sql = ORDERS + metricView(YAML + STORED), fragment = "#view=sales", ...options } = {}) {
  const server = await startServer(t, { password: options.login && "secret" });
  await server.sql(sql);
  return { server, page: await openPage(t, browser, server.url + fragment, { locale: "en-US", ...options }) };
}

test("a metric view opens formatted, names what answered, and follows writes with no polling", async (t) => {
  const { server, page } = await explore(t);
  await eventually(() => groups(page), [NORTH, SOUTH]);
  const headings = await page.locator("#explorer th :is(span, .comment)").allTextContents();
  assert.deepEqual(headings, ["Shop", "Revenue", "Before tax", "paid share"]);
  await shows(page, ".picker", "What the shops sold");
  await shows(page, ".origin", "Answered by the materialization by_shop");
  await shows(page, "#freshness", /^Live$/);
  const requests = [];
  page.on("request", (request) => requests.push(request.url()));
  await server.sql("INSERT INTO orders VALUES (4, 'south', '2025-03-01', 2000, true)");
  await eventually(() => groups(page), [["south", "$2,020.00", "100.0%"], NORTH]);

  await button(page, "Shop").click();
  await eventually(() => groups(page), [["$3,254.50", "75.0%"]]);
  await button(page, "placed").click();
  await button(page, "paid share").click();
  await page.getByLabel("Grain of placed").selectOption("month");
  const shown = [["Jan 2025", "$1,000.00"], ["Feb 2025", "$254.50"], ["Mar 2025", "$2,000.00"]];
  await eventually(() => groups(page), shown);
  await shows(page, ".origin", "Computed from orders");
  assert.deepEqual(requests, []);
  await page.getByRole("button", { name: "Edit in the console" }).click();
  await page.keyboard.press("Control+Enter");
  const months = [["2025-01-01", "1000.00"], ["2025-02-01", "254.50"], ["2025-03-01", "2000.00"]];
  await eventually(() => cells(page, "#console"), months);
});

test("filters on fields and measures, the order and the chart are in the link", async (t) => {
  const { page } = await explore(t);
  await addFilter(page, "placed", "≥", "2025-02-01");
  await eventually(() => groups(page), [["north", "$234.50", "0.0%"], SOUTH]);
  await addFilter(page, "Revenue", "<", "100");
  await addFilter(page, "Shop", "contains", "OUT");
  await addFilter(page, "Shop", "is not NULL");
  await eventually(() => groups(page), [SOUTH]);
  await page.getByRole("button", { name: /^Shop TEXT/ }).click();
  await shows(page, ".metric-sql", "ORDER BY 1, 2 DESC");
  await page.getByRole("tab", { name: "Chart" }).click();

  const other = await openPage(t, browser, await page.evaluate(() => location.href), { locale: "de-DE" });
  await other.getByRole("figure", { name: "Chart of Revenue by Shop" }).waitFor();
  await eventually(() => bars(other), [["south", "20,00\u00a0$"]]);
  assert.equal(await other.locator(".metric-sql").textContent(), await page.locator(".metric-sql").textContent());
  for (let left = 4; left > 0; left--) await removeFilter(other);
  await eventually(async () => (await bars(other)).map(([shop]) => shop), ["north", "south"]);
  assert.doesNotMatch(await other.evaluate(() => location.href), /filter/);
});

test("a percentage is filtered as it is shown, and a link holds its fraction", async (t) => {
  const third = `INSERT INTO orders VALUES
    (4, 'west', '2025-03-01', 1, true), (5, 'west', '2025-03-01', 1, false), (6, 'west', '2025-03-01', 1, false);`;
  const west = ["west", "$3.00", "33.3%"];
  const fragment = "#view=sales&filter=paid share:le:0.5";
  const { page } = await explore(t, { sql: ORDERS + third + metricView(YAML), fragment });
  await eventually(() => groups(page), [NORTH, west]);
  assert.equal(await page.getByLabel("Value", { exact: true }).inputValue(), "50%");
  const cases = [[[">", "50"], [SOUTH]], [["=", "33.3%", "100"], [SOUTH, west]], [["≤", "33.3"], [west]]];
  for (const [filter, rows] of [...cases, [[">", "33.31"], [NORTH, SOUTH, west]]]) {
    await removeFilter(page);
    await addFilter(page, "paid share", ...filter);
    await eventually(() => groups(page), rows);
  }
  assert.equal(new URLSearchParams(new URL(page.url()).hash).get("filter"), "paid share:gt:0.3331");
});

test("a timestamp reads as its grain, and is filtered by whole days", async (t) => {
  const sql = `CREATE TABLE t (at TIMESTAMPTZ, region TEXT);
    INSERT INTO t VALUES ('2026-12-31 23:45:10Z', 'EU'), ('2026-12-31 23:45:20Z', 'US'),
      ('2026-12-31 23:45:30Z', 'JP'), ('2027-01-01 00:00Z', 'EU');` + metricView(`
source: t
fields:
  - {name: at, expr: at, format: {type: date_time, date_format: locale_short_month}}
  - {name: region, expr: region}
measures:
  - {name: n, expr: COUNT(*)}
`);
  const { page } = await explore(t, { sql, timezoneId: "Asia/Tokyo" });
  await addFilter(page, "at", "≤", "2026-12-31");
  await addFilter(page, "region", "=", "EU", "US");
  await eventually(() => groups(page), [["Dec 31, 2026 11:45:10 PM", "1"], ["Dec 31, 2026 11:45:20 PM", "1"]]);
  const grains = {
    year: "2026", quarter: "Q4 2026", month: "Dec 2026", week: "Week of Dec 28, 2026", day: "Dec 31, 2026",
    hour: "Dec 31, 2026 11:00 PM", minute: "Dec 31, 2026 11:45 PM",
  };
  for (const [grain, text] of Object.entries(grains)) {
    await page.getByLabel("Grain of at").selectOption(grain);
    await eventually(() => groups(page), [[text, "2"]]);
  }
});

test("a chart has the server work a measure out for its own groups, as ratios do not add up", async (t) => {
  const fragment = "#view=sales&tab=chart&field=shop&field=placed&grain=placed:month&measure=paid share";
  const { page } = await explore(t, { fragment });
  await page.getByRole("figure", { name: "Chart of paid share by placed and Shop" }).waitFor();
  await eventually(() => sweep(page), [["Jan 2025", "100.0%", "–"], ["Feb 2025", "0.0%", "100.0%"]]);
  assert.deepEqual(await ticks(page), ["Jan 2025", "Feb"]);
  await page.getByRole("combobox", { name: "by", exact: true }).selectOption({ label: "Shop" });
  await eventually(() => bars(page), [["north", "100.0%", "0.0%"], ["south", "100.0%"]]);
  assert.deepEqual(await legend(page), ["north", "Jan 2025", "100.0%", "Feb 2025", "0.0%"]);
  await page.getByLabel("Split by").selectOption({ label: "nothing" });
  await eventually(() => bars(page), [["south", "100.0%"], ["north", "50.0%"]]);
  await button(page, "paid share").click();
  await shows(page, ".groups", "Pick a measure that is a number to chart it.");
});

test("a running total is charted, from a view that has the name of one of the chart's own subqueries", async (t) => {
  const sql = ORDERS + metricView(`
source: orders
fields: [{name: x, expr: "CAST(placed AS TIMESTAMP(3))"}]
measures: [{name: y, expr: SUM(amount), window: [{order: x, range: cumulative, semiadditive: last}]}]
`, "cells");
  const { page } = await explore(t, { sql, fragment: "#view=cells&tab=chart&filter=x:eq:2025-02" });
  await eventually(() => sweep(page), [["Feb 1, 2025", "1,234.50"], ["Feb 9, 2025", "1,254.50"]]);
  await page.getByLabel("Grain of x").selectOption("quarter");
  await eventually(() => sweep(page), [["Q1 2025", "1,254.50"]]);
});

test("every group can be reached and exported", async (t) => {
  const sql = "CREATE TABLE t AS SELECT n FROM generate_series(1, 12000) AS g(n);"
    + metricView("\nsource: t\nfields: [{name: n, expr: n}]\nmeasures: [{name: twice, expr: SUM(2 * source.n)}]\n");
  const { page } = await explore(t, { sql, fragment: "#view=sales&filter=n:gt:500" });
  await page.locator("#explorer").getByRole("button", { name: "Last page" }).click();
  await eventually(async () => (await groups(page)).at(-1), ["501", "1002"]);
  await page.locator("#explorer").getByRole("button", { name: "Export" }).click();
  const downloading = page.waitForEvent("download");
  await page.getByRole("button", { name: "Download CSV" }).click();
  const lines = (await readFile(await (await downloading).path(), "utf8")).trim().split(/\r?\n/);
  const expected = Array.from({ length: 11_500 }, (_, index) => `${12_000 - index},${2 * (12_000 - index)}`);
  assert.deepEqual(lines, ["n,twice", ...expected]);
});

test("a relaxed materialization that is behind is not called live, but a query that passes it by is", async (t) => {
  const { server, page } = await explore(t, { sql: ORDERS + metricView(`${YAML}${STORED}  mode: relaxed\n`) });
  await eventually(() => groups(page), [NORTH, SOUTH]);
  await server.sql("INSERT INTO orders VALUES (4, 'south', '2025-03-01', 2000, true)");
  await shows(page, "#freshness", "Awaits refresh");
  assert.deepEqual(await groups(page), [NORTH, SOUTH]);
  const fresh = [["south", "$2,020.00", "100.0%"], NORTH];
  await addFilter(page, "placed", "is not NULL");
  await eventually(() => groups(page), fresh);
  await shows(page, "#freshness", /^Live$/);
  await removeFilter(page);
  await page.getByRole("tab", { name: "Chart" }).click();
  await eventually(() => bars(page), [NORTH.slice(0, 2), SOUTH.slice(0, 2)]);
  await shows(page, "#freshness", "Awaits refresh");
  await page.locator("#trouble").getByRole("button", { name: "Run" }).click();
  await eventually(() => bars(page), fresh.map((row) => row.slice(0, 2)));
  await shows(page, "#freshness", /^Live$/);
});

test("on a quiet server, groups leave when their time passes or their access is revoked", async (t) => {
  const sql = `CREATE TABLE offers (name TEXT, ends TIMESTAMPTZ); INSERT INTO offers VALUES ('lasting', 'infinity');
    ${metricView(`
source: offers
filter: ends > now()
fields: [{name: name, expr: name}]
measures: [{name: n, expr: COUNT(*)}]
`)}; CREATE USER bob PASSWORD 'bobs'; GRANT SELECT ON sales TO bob`;
  const { server, page } = await explore(t, { sql, login: { user: "bob", password: "bobs" } });
  await eventually(() => groups(page), [["lasting", "1"]]);
  await server.sql("INSERT INTO offers VALUES ('brief', now() + INTERVAL '4 seconds')");
  await eventually(() => groups(page), [["brief", "1"], ["lasting", "1"]]);
  await eventually(() => groups(page), [["lasting", "1"]]);
  await server.sql("REVOKE SELECT ON sales FROM bob");
  await eventually(async () => (await page.locator("body").textContent()).includes("lasting"), false);
  await page.locator("#freshness", { hasText: /^Live$/ }).waitFor({ state: "hidden" });
});

test("a value that does not fit says why, and leaves no old rows", async (t) => {
  const { page } = await explore(t);
  await addFilter(page, "placed", "=", "soon");
  await shows(page, ".groups", "soon");
  assert.notEqual(await page.locator("#freshness").textContent(), "Live");
  assert.deepEqual(await groups(page), []);
  await removeFilter(page);
  await eventually(() => groups(page), [NORTH, SOUTH]);
  await shows(page, "#freshness", /^Live$/);
});

test("a parameter with no default is asked for", async (t) => {
  const yaml = `
source: orders
parameters:
  - {name: rate, data_type: INTEGER}
  - {name: skipped, data_type: TEXT, default: "'south'"}
filter: shop <> skipped
measures:
  - {name: total, expr: SUM(id * rate)}
`;
  const { page } = await explore(t, { sql: ORDERS + metricView(yaml) });
  await shows(page, ".groups", "Give a value for rate.");
  await page.getByRole("textbox", { name: "rate" }).fill("-10");
  await page.keyboard.press("Tab");
  await eventually(() => groups(page), [["-30"]]);
  await page.keyboard.type("o'/x");
  await page.keyboard.press("Enter");
  await eventually(() => groups(page), [["-60"]]);
  await page.reload();
  await eventually(() => groups(page), [["-60"]]);
  assert.equal(await page.getByRole("textbox", { name: "skipped" }).inputValue(), "o'/x");
});

test("names and values stay text in the page, and are quoted in the SQL", async (t) => {
  const odd = `<img src=x><i>"':%3A&#\\`;
  const name = `"${odd.replaceAll('"', '""')}"`;
  const value = `'${odd.replaceAll("'", "''")}'`;
  const yaml = `
source: t
comment: ${value}
fields: [{name: ${value}, expr: a, comment: ${value}}]
measures: [{name: select, expr: COUNT(*)}]
`;
  const sql = `CREATE TABLE t (a TEXT); INSERT INTO t VALUES (${value}), ('b'); ${metricView(yaml, name)}`;
  const { page } = await explore(t, { sql, fragment: "" });
  await eventually(() => groups(page), [[odd, "1"], ["b", "1"]]);
  await addFilter(page, odd, "=", "");
  const suggested = () => page.locator(".filter datalist option").evaluateAll((all) => all.map((each) => each.value));
  await eventually(suggested, [odd, "b"]);
  await page.keyboard.type(odd);
  await page.keyboard.press("Enter");
  await page.reload();
  await eventually(() => groups(page), [[odd, "1"]]);
  await page.getByRole("tab", { name: "Chart" }).click();
  await eventually(() => bars(page), [[odd, "1"]]);
  assert.equal(await page.locator("#relation :is(img, i)").count(), 0);
});

test("what a link names and the view lacks is left out, with a notice", async (t) => {
  const filters = "filter=shop:LIKE:n&filter=shop:ne:x' OR 'a'='b";
  const fragment = `#view=sales&measure=revenue&measure=gone&field=shop&grain=shop:month&${filters}`;
  const { page } = await explore(t, { fragment });
  await eventually(() => groups(page), [NORTH.slice(0, 2), SOUTH.slice(0, 2)]);
  await shows(page, ".strays", 'the measure "gone", the grain "shop".');
  await shows(page, ".strays", 'the filter "shop".');
  await shows(page, ".metric-sql", `WHERE "shop" <> 'x'' OR ''a''=''b'`);
});

test("the explorer follows a view that is altered", async (t) => {
  const { server, page } = await explore(t);
  await eventually(() => groups(page), [NORTH, SOUTH]);
  await server.sql(`ALTER VIEW sales AS $$${YAML.replace("USD", "EUR")}$$`);
  await eventually(async () => (await groups(page))[0], ["north", "€1,234.50", "50.0%"]);
  await shows(page, ".origin", "Computed from orders");
  await page.goto(`${server.url}#view=orders`);
  await page.locator(".picker").waitFor({ state: "hidden" });
});

test("the keyboard alone works the explorer, on a narrow screen", async (t) => {
  const { page } = await explore(t, { viewport: { width: 340, height: 700 }, colorScheme: "dark" });
  await eventually(() => groups(page), [NORTH, SOUTH]);
  await button(page, "Revenue").focus();
  for (const key of ["Space", "Tab", "Tab", "Tab", "Tab", "Enter", "Tab", "ArrowDown", "Tab"]) {
    await page.keyboard.press(key);
  }
  await page.keyboard.type("north");
  await page.keyboard.press("Enter");
  await eventually(() => groups(page), [["south", "100.0%"]]);
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page.keyboard.type("south");
  await page.keyboard.press("Enter");
  await shows(page, ".groups", "No rows.");
  await eventually(() => page.evaluate(() => document.documentElement.scrollWidth), 340);
  const remove = await button(page, "Remove filter").boundingBox();
  assert.ok(remove.x + remove.width <= 340);
});

test("each format", async (t) => {
  const day = "DATE '2021-01-03'";
  const time = "TIMESTAMPTZ '2021-01-03 04:05:06+00'";
  const cases = [
    ["9007199254740993", "number", "9,007,199,254,740,993"],
    ["1234.5", "number, hide_group_separator: true, decimal_places: {type: exact, places: 2}", "1234.50"],
    ["1.23456", "number, decimal_places: {type: all}", "1.23456"],
    ["-0.001", "number, decimal_places: {type: max, places: 1}", "0"],
    ["1234567", "number, abbreviation: scientific", "1.23E6"],
    ["1234567", "currency, currency_code: EUR, abbreviation: compact, decimal_places: {type: max, places: 1}",
      "€1.2M"],
    ["1536", "byte", "1.5 KiB"],
    ["CAST(NULL AS INTEGER)", "percentage", "NULL"],
    [day, "date, date_format: year_month_day", "2021-01-03"],
    [day, "date, date_format: year_week", "2020-W53"],
    [day, "date, date_format: locale_long_month", "January 3, 2021"],
    [day, "date, date_format: locale_number_month, leading_zeros: true", "01/03/2021"],
    [time, "date_time, date_format: year_month_day, time_format: locale_hour_minute, leading_zeros: false",
      "2021-1-3 4:05 AM"],
    [time, "date_time, date_format: locale_short_month, time_format: no_time", "Jan 3, 2021"],
  ];
  const fields = cases.map(([value, format], index) => (
    `  - {name: f${index}, expr: "${value}", format: {type: ${format}}}\n`));
  const fragment = `#view=sales${cases.map((_, index) => `&field=f${index}`).join("")}`;
  const sql = ORDERS + metricView(`\nsource: orders\nfields:\n${fields.join("")}`);
  const { page } = await explore(t, { sql, fragment, timezoneId: "America/Lima" });
  await eventually(() => groups(page), [cases.map((each) => each[2])]);
});

test("the manual's link to the demo's metric view is answered by its materialization", async (t) => {
  const server = await startServer(t, { command: "demo" });
  const link = `${server.url}#view=sales&measure=revenue&field=shop&filter=region:eq:Europe`;
  const page = await openPage(t, browser, link, { locale: "en-US" });
  const shops = async () => (await groups(page)).map(([shop, revenue]) => [shop, revenue[0]]).sort();
  await eventually(shops, [["Amsterdam", "$"], ["Lisbon", "$"]]);
  await shows(page, ".origin", "Answered by the materialization");
});
