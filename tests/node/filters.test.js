// The filter editor on a table's columns. Each case has a predicate that says which rows it should leave.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { cells, eventually, launch, openPage, shows } from "./browser.js";
import { addFilter, removeFilter } from "./chart-page.js";
import { startServer } from "./server.js";

const browser = await launch();
after(() => browser.close());

const ROWS = [
  { id: 1, at: "2024-12-31 23:59:59.999999", region: "EU", weight: 0.1, size: "small", tags: ["new"] },
  { id: 2, at: "2025-01-30 12:00:00", region: "US", weight: 0.2, size: "large", tags: [] },
  { id: 3, at: "2025-01-31 00:00:00", region: "Asia, east", weight: 0.3, size: "small", tags: [] },
  { id: 4, at: "2025-01-31 10:15:30.5", region: "EU", weight: 0.4, size: "medium", tags: ["old", "renewed"] },
  { id: 5, at: "2025-01-31 23:59:59.999999", region: "o':%3A", weight: 0.5, size: "large", tags: [] },
  { id: 6, at: "2025-02-01 00:00:00", region: null, weight: 0.6, size: "small", tags: [] },
];

async function openEvents(t, link = "") {
  const server = await startServer(t);
  const text = (value) => (value === null ? "NULL" : `'${value.replaceAll("'", "''")}'`);
  const values = ROWS.map(({ id, at, region, weight, size, tags }) => (
    `(${id}, '${at}', '${at}Z', '${at.slice(0, 10)}', ${text(region)}, ${weight}, '${size}', '{${tags}}')`));
  await server.sql(`
    CREATE TYPE size AS ENUM ('small', 'medium', 'large');
    CREATE TABLE events (id INTEGER PRIMARY KEY, at TIMESTAMP, zoned TIMESTAMPTZ, day DATE, region TEXT, weight REAL,
      size size, tags TEXT[]);
    INSERT INTO events VALUES ${values}`);
  const page = await openPage(t, browser, `${server.url}#view=events${link}`, { timezoneId: "Asia/Tokyo" });
  return { server, page };
}

const leaves = (page, test) => (
  eventually(async () => (await cells(page)).map(([id]) => Number(id)), ROWS.filter(test).map(({ id }) => id)));

test("a time stands for all of its year, month, day, minute or second", async (t) => {
  const { server, page } = await openEvents(t);
  await addFilter(page, "at", "≤", "2025-01-31");
  await leaves(page, ({ at }) => at.slice(0, 10) <= "2025-01-31");
  const tests = {
    eq: (a, b) => a === b, ne: (a, b) => a !== b, lt: (a, b) => a < b, le: (a, b) => a <= b, gt: (a, b) => a > b,
    ge: (a, b) => a >= b,
  };
  const cases = [
    ...Object.keys(tests).map((operator) => ["zoned", operator, "2025-01-31"]),
    ["at", "eq", "2025-01-31"], ["at", "eq", "2024"], ["day", "eq", "2025-01"], ["day", "gt", "2025-01-31"],
    ["at", "eq", "2025-01-31 10:15"], ["at", "gt", "2025-01-31 10:15:30"], ["day", "le", "9999"],
  ];
  for (const [column, operator, value] of cases) {
    const filter = `${column}:${operator}:${value.replaceAll(":", "%3A")}`;
    await page.goto(`${server.url}#${new URLSearchParams({ view: "events", filter })}`);
    await eventually(() => page.getByLabel("Value", { exact: true }).inputValue(), value);
    await leaves(page, ({ at }) => tests[operator](at.slice(0, value.length), value));
  }
  await page.goto(`${server.url}#view=events&filter=at:ge:2025-01-31T10%253A15`);
  await leaves(page, ({ at }) => at >= "2025-01-31 10:15");
});

test("each kind of column takes its operators, with several values, and the link keeps them", async (t) => {
  const { page } = await openEvents(t);
  const cases = [
    [["region", "=", "EU", "US"], ({ region }) => region === "EU" || region === "US"],
    [["region", "=", "Asia, east", "o':%3A"], ({ id }) => id === 3 || id === 5],
    [["region", "≠", "EU", "US"], ({ region }) => ![null, "EU", "US"].includes(region)],
    [["region", "contains", "%", "ASIA"], ({ region }) => /%|asia/i.test(region ?? "")],
    [["region", "is NULL"], ({ region }) => region === null],
    [["at", "=", "2025-01-30", "2025-02"], ({ at }) => /^2025-(01-30|02)/.test(at)],
    [["id", "<", "2.5"], ({ id }) => id < 2.5],
    [["weight", "=", "0.1", "0.3"], ({ weight }) => weight === 0.1 || weight === 0.3],
    [["size", "≥", "medium"], ({ size }) => size !== "small"],
    [["tags", "contains", "new"], ({ tags }) => tags.join().includes("new")],
  ];
  for (const [filter, predicate] of cases) {
    await addFilter(page, ...filter);
    await leaves(page, predicate);
    await page.reload();
    await leaves(page, predicate);
    await removeFilter(page);
    await leaves(page, () => true);
  }
});

test("values are suggested, and one is taken away by emptying it", async (t) => {
  const { page } = await openEvents(t, "&filter=region:eq:EU:US");
  const inputs = page.getByLabel("Value", { exact: true });
  const suggested = () => page.locator(".filter datalist option").evaluateAll((all) => all.map(({ value }) => value));
  await inputs.first().focus();
  await eventually(suggested, ["Asia, east", "EU", "US", "o':%3A"]);
  await inputs.first().fill("u");
  await eventually(suggested, ["EU", "US"]);
  await inputs.first().fill("");
  await page.keyboard.press("Tab");
  await leaves(page, ({ region }) => region === "US");
  await eventually(() => inputs.count(), 1);
  assert.equal(new URLSearchParams(new URL(page.url()).hash).get("filter"), "region:eq:US");
});

test("a filter that does not suit is left out or refused, and says so", async (t) => {
  const { page } = await openEvents(t, "&filter=gone:eq:1&filter=id:constructor:1&filter=id:lt:1:2&filter=id:gt:4");
  await leaves(page, ({ id }) => id > 4);
  await shows(page, ".strays", 'the filter "gone", the filter "id", the filter "id".');
  for (const [column, value] of [["at", "2025-02-30"], ["id", "1 OR true"]]) {
    await removeFilter(page);
    await addFilter(page, column, "=", value);
    await shows(page, "#table .blank", value);
    assert.deepEqual(await cells(page), []);
  }
});

test("the empty string is matched from a link, and is typed as two quotes", async (t) => {
  const { server, page } = await openEvents(t, "&filter=region:eq:&filter=id:eq:");
  await server.sql(`UPDATE events SET region = '' WHERE id = 2; UPDATE events SET region = '""' WHERE id = 3`);
  await leaves(page, ({ id }) => id === 2);
  const input = page.getByLabel("Value", { exact: true }).first();
  assert.equal(await input.inputValue(), '""');
  await input.fill('""""');
  await page.keyboard.press("Enter");
  await leaves(page, ({ id }) => id === 3);

  await removeFilter(page);
  await addFilter(page, "region", "≠", "EU", '""');
  await leaves(page, ({ id }) => id === 3 || id === 5);
  await page.reload();
  await leaves(page, ({ id }) => id === 3 || id === 5);
});
