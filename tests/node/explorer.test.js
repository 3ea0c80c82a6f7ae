// The metric explorer, and the formats that it shows values in.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { cells, eventually, hovered, launch, openPage, shows } from "./browser.js";
import { startServer } from "./server.js";

const browser = await launch();
after(() => browser.close());

const ORDERS = `
  CREATE TABLE orders (id INTEGER PRIMARY KEY, shop TEXT, placed DATE, amount DECIMAL(12,2), is_paid BOOLEAN);
  INSERT INTO orders VALUES (1, 'north', '2025-01-05', 1000, true), (2, 'north', '2025-02-01', 234.5, false), (3, 'south', '2025-02-09', 20, true);`;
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
const [NORTH, SOUTH] = [["north", "$1,234.50", "50.0%"], ["south", "$20.00", "100.0%"]];

const metricView = (yaml, name = "sales") => `CREATE OR REPLACE VIEW ${name} WITH METRICS LANGUAGE YAML AS $$${yaml}$$`;
const button = (page, name) => page.locator("#picker").getByRole("button", { name, exact: true });

async function explore(t, { sql = ORDERS + metricView(YAML + STORED), fragment = "#view=sales", ...options } = {}) {
  const server = await startServer(t);
  await server.sql(sql);
  return { server, page: await openPage(t, browser, server.url + fragment, { locale: "en-US", ...options }) };
}

async function addFilter(page, subject, operator, value) {
  await button(page, "Add filter").click();
  const row = page.locator(".filter").last();
  await row.getByLabel("Filter on").selectOption({ label: subject });
  await row.getByLabel("Operator").selectOption({ label: operator });
  if (value === undefined) return;
  await row.getByLabel("Value").fill(value);
  await page.keyboard.press("Enter");
}

test("a metric view opens formatted, names what answered, and follows writes", async (t) => {
  const { server, page } = await explore(t);
  await eventually(() => cells(page), [NORTH, SOUTH]);
  assert.deepEqual(await page.locator("#table th :is(span, .comment)").allTextContents(), ["Shop", "Revenue", "Before tax", "paid share"]);
  await shows(page, "#picker", "What the shops sold");
  await shows(page, ".node[aria-current=true] .kind", "metric view");
  await shows(page, "#answered", "Answered by the materialization by_shop");
  await shows(page, "#freshness", /^Live$/);
  await server.sql("INSERT INTO orders VALUES (4, 'south', '2025-03-01', 2000, true)");
  await eventually(() => cells(page), [["south", "$2,020.00", "100.0%"], NORTH]);

  await button(page, "Shop").click();
  await eventually(() => cells(page), [["$3,254.50", "75.0%"]]);
  await button(page, "placed").click();
  await button(page, "paid share").click();
  await page.getByLabel("Grain of placed").selectOption("month");
  await eventually(() => cells(page), [["Jan 1, 2025", "$1,000.00"], ["Feb 1, 2025", "$254.50"], ["Mar 1, 2025", "$2,000.00"]]);
  await shows(page, "#answered", "Computed from orders");
  await page.getByRole("button", { name: "Edit in the console" }).click();
  await page.keyboard.press("Control+Enter");
  await eventually(() => cells(page, "#result"), [["2025-01-01", "1000.00"], ["2025-02-01", "254.50"], ["2025-03-01", "2000.00"]]);
});

test("no query runs while the epoch stands still", async (t) => {
  const { page } = await explore(t);
  await eventually(() => cells(page), [NORTH, SOUTH]);
  const queries = [];
  page.on("request", (request) => request.method() === "POST" && queries.push(request.postData()));
  for (let polls = 0; polls < 3; polls++) await page.waitForResponse(/v1\/status/);
  assert.deepEqual(queries, []);
});

test("filters on fields and measures, the order and the chart are in the link", async (t) => {
  const { page } = await explore(t);
  await addFilter(page, "placed", "≥", "2025-02-01");
  await eventually(() => cells(page), [["north", "$234.50", "0.0%"], SOUTH]);
  await addFilter(page, "Revenue", "<", "100");
  await addFilter(page, "Shop", "contains", "OUT");
  await addFilter(page, "Shop", "is not NULL");
  await eventually(() => cells(page), [SOUTH]);
  await page.getByRole("button", { name: /^Shop TEXT/ }).click();
  await page.getByRole("tab", { name: "Chart" }).click();

  const other = await openPage(t, browser, await page.evaluate(() => location.href), { locale: "de-DE" });
  await other.getByRole("img", { name: "Chart of Revenue by Shop, with 1 values" }).waitFor();
  await eventually(() => hovered(other, ".u-value"), ["south", "20,00\u00a0$"]);
  await eventually(() => other.locator("#metric-sql").textContent(), await page.locator("#metric-sql").textContent());
  for (let left = 4; left > 0; left--) await button(other, "Remove filter").first().click();
  await eventually(async () => (await cells(other)).map(([shop]) => shop), ["north", "south"]);
  assert.doesNotMatch(await other.evaluate(() => location.href), /filter/);
});

test("a value that does not fit says why, and leaves no old rows", async (t) => {
  const { page } = await explore(t);
  await addFilter(page, "placed", "=", "soon");
  await shows(page, "#trouble", "soon");
  await shows(page, "#freshness", "Not live");
  assert.deepEqual(await cells(page), []);
  await button(page, "Remove filter").click();
  await eventually(() => cells(page), [NORTH, SOUTH]);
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
  await shows(page, "#table", "Give a value for rate.");
  await page.getByLabel("rate").fill("-10");
  await page.keyboard.press("Tab");
  await eventually(() => cells(page), [["-30"]]);
  await page.keyboard.type("o'/x");
  await page.keyboard.press("Enter");
  await eventually(() => cells(page), [["-60"]]);
  await page.reload();
  await eventually(() => cells(page), [["-60"]]);
  assert.equal(await page.getByLabel("skipped").inputValue(), "o'/x");
});

test("names and values stay text in the page, and are quoted in the SQL", async (t) => {
  const odd = `<img src=x><i>"':%3A&#\\`;
  const [name, value] = [`"${odd.replaceAll('"', '""')}"`, `'${odd.replaceAll("'", "''")}'`];
  const yaml = `\nsource: t\ncomment: ${value}\nfields:\n  - {name: ${value}, expr: a, comment: ${value}}\nmeasures:\n  - {name: select, expr: COUNT(*)}\n`;
  const { page } = await explore(t, { sql: `CREATE TABLE t (a TEXT); INSERT INTO t VALUES (${value}), ('b'); ${metricView(yaml, name)}`, fragment: "" });
  await eventually(() => cells(page), [[odd, "1"], ["b", "1"]]);
  await addFilter(page, odd, "=", "");
  await eventually(() => page.locator("datalist option").evaluateAll((all) => all.map((each) => each.value)), [odd, "b"]);
  await page.keyboard.type(odd);
  await page.keyboard.press("Enter");
  await page.reload();
  await eventually(() => cells(page), [[odd, "1"]]);
  assert.equal(await page.locator("img, i").count(), 0);
});

test("what a link names and the view lacks is left out, with a notice", async (t) => {
  const fragment = "#view=sales&measure=revenue&measure=gone&field=shop&grain=shop:month&filter=shop:LIKE:n&filter=shop:ne:x' OR 'a'='b";
  const { page } = await explore(t, { fragment });
  await eventually(() => cells(page), [NORTH.slice(0, 2), SOUTH.slice(0, 2)]);
  await shows(page, "#strays", 'the measure "gone", the grain "shop", the filter "shop".');
  await shows(page, "#metric-sql", `WHERE "shop" <> 'x'' OR ''a''=''b'`);
});

test("the explorer follows a view that is altered", async (t) => {
  const { server, page } = await explore(t);
  await eventually(() => cells(page), [NORTH, SOUTH]);
  await server.sql(`ALTER VIEW sales AS $$${YAML.replace("USD", "EUR")}$$`);
  await eventually(async () => (await cells(page))[0], ["north", "€1,234.50", "50.0%"]);
  await shows(page, "#answered", "Computed from orders");
  await page.getByRole("link", { name: /orders/ }).click();
  await page.locator("#picker").waitFor({ state: "hidden" });
});

test("the keyboard alone works the explorer, on a narrow screen", async (t) => {
  const { page } = await explore(t, { viewport: { width: 340, height: 700 }, colorScheme: "dark" });
  await eventually(() => cells(page), [NORTH, SOUTH]);
  await page.locator("#share-relation").focus();
  for (const key of ["Tab", "Space", "Tab", "Tab", "Tab", "Tab", "Enter", "Tab", "ArrowDown", "Tab"]) await page.keyboard.press(key);
  await page.keyboard.type("north");
  await page.keyboard.press("Enter");
  await eventually(() => cells(page), [["south", "100.0%"]]);
  await eventually(() => page.evaluate(() => document.documentElement.scrollWidth - document.documentElement.clientWidth), 0);
  const remove = await button(page, "Remove filter").boundingBox();
  assert.ok(remove.x + remove.width <= 340);
});

test("each format", async (t) => {
  const [day, time] = ["DATE '2021-01-03'", "TIMESTAMPTZ '2021-01-03 04:05:06+00'"];
  const cases = [
    ["9007199254740993", "number", "9,007,199,254,740,993"],
    ["1234.5", "number, hide_group_separator: true, decimal_places: {type: exact, places: 2}", "1234.50"],
    ["1.23456", "number, decimal_places: {type: all}", "1.23456"],
    ["-0.001", "number, decimal_places: {type: max, places: 1}", "0"],
    ["1234567", "number, abbreviation: scientific", "1.23E6"],
    ["1234567", "currency, currency_code: EUR, abbreviation: compact, decimal_places: {type: max, places: 1}", "€1.2M"],
    ["1536", "byte", "1.5 KiB"],
    ["CAST(NULL AS INTEGER)", "percentage", "NULL"],
    [day, "date, date_format: year_month_day", "2021-01-03"],
    [day, "date, date_format: year_week", "2020-W53"],
    [day, "date, date_format: locale_long_month", "January 3, 2021"],
    [day, "date, date_format: locale_number_month, leading_zeros: true", "01/03/2021"],
    [time, "date_time, date_format: year_month_day, time_format: locale_hour_minute, leading_zeros: false", "2021-1-3 4:05 AM"],
    [time, "date_time, date_format: locale_short_month, time_format: no_time", "Jan 3, 2021"],
  ];
  const fields = cases.map(([value, format], index) => `  - {name: f${index}, expr: "${value}", format: {type: ${format}}}\n`);
  const fragment = `#view=sales${cases.map((_, index) => `&field=f${index}`).join("")}`;
  const { page } = await explore(t, { sql: ORDERS + metricView(`\nsource: orders\nfields:\n${fields.join("")}`), fragment, timezoneId: "America/Lima" });
  await eventually(async () => (await cells(page))[0]?.map((text) => text.replace(/\s/g, " ")), cases.map((each) => each[2]));
});

test("the demo's metric view is answered by its materialization", async (t) => {
  const server = await startServer(t, { command: "demo" });
  const page = await openPage(t, browser, `${server.url}#view=sales&measure=revenue&field=shop&filter=region:eq:Europe`, { locale: "en-US" });
  await eventually(async () => (await cells(page)).map(([shop, revenue]) => [shop, revenue[0]]).sort(), [["Amsterdam", "$"], ["Lisbon", "$"]]);
  await shows(page, "#answered", "Answered by the materialization");
});
