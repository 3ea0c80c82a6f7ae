// The dashboard shows what the server holds now, or says that it does not.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { cells, eventually, launch, openPage, runInConsole, shows } from "./browser.js";
import { startServer } from "./server.js";

const browser = await launch();
after(() => browser.close());

const SHOP = `
  CREATE TABLE sales (id INTEGER PRIMARY KEY, shop TEXT, item TEXT, amount INTEGER);
  CREATE MATERIALIZED VIEW best AS
  SELECT shop, SUM(amount) AS total, ARRAY_AGG(item ORDER BY amount DESC LIMIT 2) AS items
  FROM sales GROUP BY shop ORDER BY total DESC;
  INSERT INTO sales VALUES (1, 'north', 'kayak', 30), (2, 'north', 'tent', 20), (3, 'north', 'lamp', 10)`;
const NORTH = ["north", "60", ["1 kayak", "2 tent"]];

test("a write appears with no reload, and a list refills when its leader goes", async (t) => {
  const server = await startServer(t);
  await server.sql(SHOP);
  const page = await openPage(t, browser, server.url);
  await eventually(() => cells(page), [NORTH]);
  await shows(page, "#freshness", /^Live$/);
  await page.evaluate(() => (window.isFirstLoad = true));

  await server.sql("INSERT INTO sales VALUES (4, 'south', 'rug', 100)");
  await eventually(() => cells(page), [["south", "100", ["1 rug"]], NORTH]);
  await server.sql("DELETE FROM sales WHERE id IN (1, 4)");
  await eventually(() => cells(page), [["north", "30", ["1 tent", "2 lamp"]]]);
  await server.sql("DELETE FROM sales");
  await shows(page, "#table", "No rows.");
  assert.equal(await page.evaluate(() => window.isFirstLoad), true);
});

test("an entry that is deleted is struck out, and one that is outranked is not", async (t) => {
  const server = await startServer(t);
  await server.sql(SHOP);
  const page = await openPage(t, browser, server.url);
  await eventually(() => cells(page), [NORTH]);
  await page.evaluate(() => {
    window.struck = new Set();
    const look = () => {
      for (const text of document.querySelectorAll("li.gone .text")) window.struck.add(text.textContent);
    };
    new MutationObserver(look).observe(document.body, { childList: true, subtree: true });
  });

  await server.sql("INSERT INTO sales VALUES (4, 'north', 'rug', 100)");
  await eventually(() => cells(page), [["north", "160", ["1 rug", "2 kayak"]]]);
  await server.sql("DELETE FROM sales WHERE id = 4");
  await eventually(() => cells(page), [NORTH]);
  assert.deepEqual(await page.evaluate(() => [...window.struck]), ["rug"]);
});

test("long numbers keep their digits, their order and their identity", async (t) => {
  const server = await startServer(t);
  const [low, high, decimal] = ["9007199254740992", "9007199254740993", "12345678901234567890.1234567890"];
  await server.sql(`
    CREATE TABLE t (n BIGINT, d DECIMAL(30,10));
    INSERT INTO t VALUES (${high}, '${decimal}'), (${low}, '${decimal}'), (${low}, '${decimal}')`);
  const page = await openPage(t, browser, server.url);
  await eventually(() => cells(page), [[low, decimal], [low, decimal], [high, decimal]]);
  await page.getByRole("button", { name: "n BIGINT" }).click({ clickCount: 2 });
  await eventually(() => cells(page), [[high, decimal], [low, decimal], [low, decimal]]);
  await server.sql(`DELETE FROM t WHERE n = ${low}`);
  await eventually(() => cells(page), [[high, decimal]]);
  await runInConsole(page, "SELECT * FROM t");
  await eventually(() => cells(page, "#statements"), [[high, decimal]]);
});

test("markup in values and names stays text", async (t) => {
  const server = await startServer(t);
  const markup = '<img src=x onerror="document.title=1"><i>/?#%&';
  const name = `"${markup.replaceAll('"', '""')}"`;
  await server.sql(`
    CREATE TABLE t (a TEXT); INSERT INTO t VALUES ('${markup}');
    CREATE MATERIALIZED VIEW ${name} AS
    SELECT a AS ${name}, COUNT(*) AS "__proto__", ARRAY_AGG(a) AS list FROM t GROUP BY a`);
  const page = await openPage(t, browser, `${server.url}#view=t`);
  await page.locator(".node", { hasText: markup }).click();
  await eventually(() => cells(page), [[markup, "1", [`1 ${markup}`]]]);
  assert.equal(await page.locator("#name").textContent(), markup);
  assert.equal(await page.locator("#table th span").first().textContent(), markup);
  await page.getByRole("tab", { name: "Chart" }).click();
  await shows(page, ".bar-label", markup);
  await page.getByRole("combobox", { name: "Find by name" }).fill("<img");
  await shows(page, "#matches strong", markup);
  await runInConsole(page, `SELECT ${name} FROM t`);
  await shows(page, "#failure", "<img");
  assert.equal(await page.locator("img, i").count(), 0);
});

test("a view that is not materialized is live too", async (t) => {
  const server = await startServer(t);
  await server.sql(`${SHOP}; CREATE VIEW plain AS SELECT COUNT(*) AS n FROM sales`);
  const page = await openPage(t, browser, `${server.url}#view=plain`);
  await eventually(() => cells(page), [["3"]]);
  await server.sql("DELETE FROM sales WHERE id = 1");
  await eventually(() => cells(page), [["2"]]);
});

test("a view is followed when it is replaced, dropped and made again", async (t) => {
  const server = await startServer(t);
  await server.sql(SHOP);
  const page = await openPage(t, browser, `${server.url}#view=best`);
  await eventually(() => cells(page), [NORTH]);
  await server.sql(`
    CREATE OR REPLACE MATERIALIZED VIEW best AS
    SELECT shop, SUM(amount) AS total, ARRAY_AGG(item LIMIT 1) AS items, COUNT(*) AS n FROM sales GROUP BY shop`);
  await eventually(() => cells(page), [["north", "60", ["1 kayak"], "3"]]);
  await server.sql("DROP MATERIALIZED VIEW best");
  await shows(page, "#note", "There is no table, view or sink with this name");
  await server.sql("CREATE MATERIALIZED VIEW best AS SELECT MAX(amount) AS most FROM sales");
  await eventually(() => cells(page), [["30"]]);
});

test("the page says when it is not live, and reconnects by itself", async (t) => {
  const first = await startServer(t);
  await first.sql(SHOP);
  const page = await openPage(t, browser, first.url);
  await eventually(() => cells(page), [NORTH]);
  await first.stop();
  await shows(page, "#offline", "Not live");
  await shows(page, "#freshness", "Not live");
  assert.deepEqual(await cells(page), [NORTH]);

  const second = await startServer(t, { http: first.http });
  await second.sql(SHOP.replace("kayak", "canoe"));
  await eventually(() => cells(page), [["north", "60", ["1 canoe", "2 tent"]]]);
  await shows(page, "#freshness", /^Live$/);
  await page.locator("#offline").waitFor({ state: "hidden" });
});

test("the demo opens on its leaderboard, where leaders are struck out", async (t) => {
  const server = await startServer(t, { command: "demo" });
  const page = await openPage(t, browser, server.url);
  await shows(page, "#name", /^leaderboard$/);
  await page.locator("#table .ranked > .gone:first-child").first().waitFor();
  const rows = await cells(page);
  assert.deepEqual(rows.map((row) => row[3].length), [3, 3, 3, 3, 3, 3]);
  const revenues = rows.map((row) => Number(row[2]));
  assert.deepEqual(revenues, revenues.toSorted((a, b) => b - a));
});

test("a view's own order keeps its NULLs where it puts them", async (t) => {
  const server = await startServer(t);
  await server.sql(`
    CREATE TABLE t (n INT); INSERT INTO t VALUES (10), (NULL), (2);
    CREATE MATERIALIZED VIEW rising AS SELECT n FROM t ORDER BY n ASC NULLS LAST;
    CREATE MATERIALIZED VIEW falling AS SELECT n FROM t ORDER BY n DESC NULLS FIRST`);
  const page = await openPage(t, browser, `${server.url}#view=rising`);
  await eventually(() => cells(page), [["2"], ["10"], ["NULL"]]);
  await page.getByRole("link", { name: /falling/ }).click();
  await eventually(() => cells(page), [["NULL"], ["10"], ["2"]]);
});

test("an opened list stays open when it changes, with a key or without", async (t) => {
  const server = await startServer(t);
  await server.sql(`
    CREATE TABLE t (n INT); INSERT INTO t SELECT n FROM generate_series(1, 15) AS s(n);
    CREATE MATERIALIZED VIEW keyed AS SELECT n > 0 AS is_up, ARRAY_AGG(n ORDER BY n) AS ns FROM t GROUP BY 1;
    CREATE VIEW keyless AS SELECT * FROM keyed`);
  const page = await openPage(t, browser, server.url);
  const upTo = (length) => [["true", Array.from({ length }, (_, index) => `${index + 1} ${index + 1}`)]];
  for (const [view, length] of [["keyed", 15], ["keyless", 16]]) {
    await page.getByRole("link", { name: view }).click();
    await page.getByRole("button", { name: `${length - 10} more` }).click();
    await eventually(() => cells(page), upTo(length));
    await server.sql(`INSERT INTO t VALUES (${length + 1})`);
    await eventually(() => cells(page), upTo(length + 1));
  }
});

test("rows leave a filter on the clock, though nothing is written", async (t) => {
  const server = await startServer(t);
  await server.sql("CREATE TABLE t (n INT, until TIMESTAMPTZ)");
  await server.sql("CREATE VIEW due AS SELECT n FROM t WHERE until > now()");
  const page = await openPage(t, browser, `${server.url}#view=due`);
  await shows(page, "#table", "No rows.");
  await server.sql("INSERT INTO t VALUES (1, now() + INTERVAL '4 seconds'), (2, now() + INTERVAL '1 day')");
  await eventually(() => cells(page), [["1"], ["2"]]);
  await eventually(() => cells(page), [["2"]]);
});

test("seven windows of one browser are all live, each on one connection", async (t) => {
  const server = await startServer(t);
  await server.sql(SHOP);
  const first = await openPage(t, browser, server.url);
  await eventually(() => cells(first), [NORTH]);
  const windows = [first];
  let sockets = 0;
  while (windows.length < 7) {
    const page = await first.context().newPage();
    page.on("websocket", () => sockets++);
    await page.goto(server.url);
    windows.push(page);
  }
  await server.sql("DELETE FROM sales WHERE id = 1");
  for (const page of windows) await eventually(() => cells(page), [["north", "30", ["1 tent", "2 lamp"]]]);
  await runInConsole(windows[6], "SELECT 6 * 7");
  await eventually(() => cells(windows[6], "#statements"), [["42"]]);
  assert.equal(sockets, 6);
});

test("a hidden window asks for nothing, and catches up when it is seen again", async (t) => {
  const server = await startServer(t);
  await server.sql(SHOP);
  const page = await openPage(t, browser, server.url);
  await eventually(() => cells(page), [NORTH]);
  // A browser under test never hides its windows, so the page is told that it did.
  const setHidden = (value) => page.evaluate((value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, value);
  await setHidden(true);
  await shows(page, "#freshness", "Not live");
  await server.sql("DELETE FROM sales WHERE id = 1");
  await shows(page, ".node[data-kind=table] .state", /^2 rows/);
  assert.deepEqual(await cells(page), [NORTH]);
  await setHidden(false);
  await eventually(() => cells(page), [["north", "30", ["1 tent", "2 lamp"]]]);
  await shows(page, "#freshness", /^Live$/);
});

test("a server that hangs with its connection open is not called live", async (t) => {
  const server = await startServer(t);
  await server.sql(SHOP);
  const page = await openPage(t, browser, server.url);
  await shows(page, "#freshness", /^Live$/);
  process.kill(server.pid, "SIGSTOP");
  await shows(page, "#freshness", "Not live");
  process.kill(server.pid, "SIGCONT");
  await server.sql("DELETE FROM sales");
  await shows(page, "#table", "No rows.");
  await shows(page, "#freshness", /^Live$/);
});

test("a plain view keeps its order", async (t) => {
  const server = await startServer(t);
  await server.sql(`
    CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (4), (3), (2);
    CREATE VIEW falling AS SELECT n FROM t ORDER BY n DESC`);
  const page = await openPage(t, browser, `${server.url}#view=falling`);
  await eventually(() => cells(page), [["4"], ["3"], ["2"], ["1"]]);
});
