// The dashboard shows what the server holds now, or says that it does not.

import assert from "node:assert/strict";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { cells, eventually, hovered, launch, openPage, runInConsole, shows } from "./browser.js";
import { startServer } from "./server.js";

const browser = await launch();
after(() => browser.close());

const SHOP = `
  CREATE TABLE sales (id INTEGER PRIMARY KEY, shop TEXT, item TEXT, amount INTEGER);
  CREATE MATERIALIZED VIEW best AS
  SELECT shop, SUM(amount) AS total, ARRAY_AGG(item ORDER BY amount DESC LIMIT 2) AS items FROM sales GROUP BY shop ORDER BY total DESC;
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
    const look = () => document.querySelectorAll("li.gone .text").forEach((text) => window.struck.add(text.textContent));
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
  await server.sql(`CREATE TABLE t (n BIGINT, d DECIMAL(30,10)); INSERT INTO t VALUES (${high}, '${decimal}'), (${low}, '${decimal}'), (${low}, '${decimal}')`);
  const page = await openPage(t, browser, server.url);
  await eventually(() => cells(page), [[low, decimal], [low, decimal], [high, decimal]]);
  await page.getByRole("button", { name: "n BIGINT" }).click({ clickCount: 2 });
  await eventually(() => cells(page), [[high, decimal], [low, decimal], [low, decimal]]);
  await server.sql(`DELETE FROM t WHERE n = ${low}`);
  await eventually(() => cells(page), [[high, decimal]]);
  await runInConsole(page, "SELECT * FROM t");
  await eventually(() => cells(page, "#result"), [[high, decimal]]);
});

test("markup in values and names stays text", async (t) => {
  const server = await startServer(t);
  const markup = '<img src=x onerror="document.title=1"><i>/?#%&';
  const name = `"${markup.replaceAll('"', '""')}"`;
  await server.sql(`
    CREATE TABLE t (a TEXT); INSERT INTO t VALUES ('${markup}');
    CREATE MATERIALIZED VIEW ${name} AS SELECT a AS ${name}, COUNT(*) AS "__proto__", ARRAY_AGG(a) AS list FROM t GROUP BY a`);
  const page = await openPage(t, browser, `${server.url}#view=t`);
  await page.locator(".node", { hasText: markup }).click();
  await eventually(() => cells(page), [[markup, "1", [`1 ${markup}`]]]);
  assert.equal(await page.locator("#name").textContent(), markup);
  assert.equal(await page.locator("#table th span").first().textContent(), markup);
  await page.getByRole("tab", { name: "Chart" }).click();
  await eventually(() => hovered(page, ".u-legend :is(.u-label, .u-value)"), [markup, markup, "__proto__", "1"]);
  await runInConsole(page, `SELECT ${name} FROM t`);
  await shows(page, "#failure", "<img");
  assert.equal(await page.locator("img, i").count(), 0);
});

test("a relation that outgrows the stream is polled, in the order asked for", async (t) => {
  const server = await startServer(t);
  await server.sql("CREATE TABLE big (n BIGINT PRIMARY KEY); INSERT INTO big VALUES (0)");
  const page = await openPage(t, browser, server.url);
  await eventually(() => cells(page), [["0"]]);
  const rows = Array.from({ length: 30_000 }, (_, index) => `{"n":${index + 1}}\n`);
  assert.ok((await fetch(`${server.url}v1/tables/big`, { method: "POST", body: rows.join(""), headers: { "content-type": "application/x-ndjson" } })).ok);
  await shows(page, "#freshness", "Polling");
  await shows(page, "#table .count", "1–100 of the first 1,000 rows");

  const first = async () => (await cells(page))[0];
  await page.getByRole("button", { name: "n BIGINT" }).click({ clickCount: 2 });
  await eventually(first, ["30000"]);
  await server.sql("INSERT INTO big VALUES (40000)");
  await eventually(first, ["40000"]);
  await page.getByRole("button", { name: "Next" }).click();
  await eventually(first, ["29901"]);
  await server.sql("DELETE FROM big WHERE n > 1");
  await shows(page, "#freshness", /^Live$/);
  await eventually(() => cells(page), [["1"], ["0"]]);
});

test("a view that is not materialized is polled", async (t) => {
  const server = await startServer(t);
  await server.sql(`${SHOP}; CREATE VIEW plain AS SELECT COUNT(*) AS n FROM sales`);
  const page = await openPage(t, browser, `${server.url}#view=plain`);
  await eventually(() => cells(page), [["3"]]);
  await server.sql("DELETE FROM sales WHERE id = 1");
  await eventually(() => cells(page), [["2"]]);
});

test("a failing view says why, and heals", async (t) => {
  const server = await startServer(t);
  await server.sql("CREATE TABLE t (n INTEGER); CREATE MATERIALIZED VIEW v AS SELECT DIV(6, n) AS q FROM t; INSERT INTO t VALUES (2)");
  const page = await openPage(t, browser, server.url);
  await eventually(() => cells(page), [["3"]]);
  await server.sql("INSERT INTO t VALUES (0)");
  await shows(page, "#trouble", "division by zero");
  await shows(page, ".node.failing", "division by zero");
  await shows(page, "#freshness", "Not live");
  await server.sql("UPDATE t SET n = 1 WHERE n = 0");
  await eventually(() => cells(page), [["3"], ["6"]]);
  await shows(page, "#freshness", /^Live$/);
  assert.equal(await page.locator(".node.failing").count(), 0);
});

test("a view is followed when it is replaced, dropped and made again", async (t) => {
  const server = await startServer(t);
  await server.sql(SHOP);
  const page = await openPage(t, browser, `${server.url}#view=best`);
  await eventually(() => cells(page), [NORTH]);
  await server.sql("CREATE OR REPLACE MATERIALIZED VIEW best AS SELECT shop, SUM(amount) AS total, ARRAY_AGG(item LIMIT 1) AS items, COUNT(*) AS n FROM sales GROUP BY shop");
  await eventually(() => cells(page), [["north", "60", ["1 kayak"], "3"]]);
  await server.sql("DROP MATERIALIZED VIEW best");
  await shows(page, "#trouble", "There is no table, view or sink with this name");
  await server.sql("CREATE MATERIALIZED VIEW best AS SELECT MAX(amount) AS most FROM sales");
  await eventually(() => cells(page), [["30"]]);
});

test("the graph runs from a source through a view to a sink", async (t) => {
  const folder = await mkdtemp(join(tmpdir(), "viewmill-"));
  t.after(() => rm(folder, { recursive: true }));
  await writeFile(join(folder, "a.csv"), "n\n1\n2\n");
  const server = await startServer(t);
  await server.sql(`
    CREATE TABLE z (n INTEGER) WITH (connector = 'file', path = '${folder}', format = 'csv');
    CREATE MATERIALIZED VIEW m AS SELECT SUM(n) AS total FROM z;
    CREATE SINK a FROM m WITH (connector = 'null')`);
  const page = await openPage(t, browser, server.url);
  await eventually(() => page.locator(".layer .kind").allTextContents(), ["file source", "materialized view", "null sink"]);
  await eventually(() => page.locator(".edge").count(), 2);
  await shows(page, ".node[data-kind=table] .state", /^2 rows · .+B · lag 0$/);
  await shows(page, ".node[data-kind=table] .rate", /^[\d.]+\/s$/);
  await writeFile(join(folder, "b.csv"), "n\nseven\n");
  await shows(page, ".node[data-kind=table] .fault", "b.csv");
  await shows(page, "#freshness", "Not live");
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

test("the page is live behind a password", async (t) => {
  const server = await startServer(t, { password: "open sesame" });
  await server.sql(SHOP);
  const page = await openPage(t, browser, server.url, { httpCredentials: { username: "admin", password: "open sesame" } });
  await eventually(() => cells(page), [NORTH]);
});

test("a build shows its progress, a suspended view its cause, and an unhealthy server its own", async (t) => {
  const server = await startServer(t);
  await server.sql(SHOP);
  const page = await openPage(t, browser, server.url);
  await shows(page, "#freshness", /^Live$/);
  // A real build would be over too soon, so the server's status is amended on its way.
  let [view, whole] = [{ status: "building", progress: 0.425 }, {}];
  await page.route("**/v1/status", async (route) => {
    const status = await (await fetch(`${server.url}v1/status`)).json();
    Object.assign(status.objects.find(({ name }) => name === "best"), view);
    await route.fulfill({ json: { ...status, ...whole } });
  });
  await shows(page, "#freshness", "Building 42%");
  await shows(page, ".node.building .state", "building 42%");

  view = { status: "suspended", error: "it took too much memory" };
  await shows(page, "#freshness.bad", "Suspended");
  await shows(page, "#trouble", "it took too much memory");
  await shows(page, ".node.failing .fault", "suspended: it took too much memory");

  [view, whole] = [{}, { error: "the disk is full" }];
  await shows(page, "#offline", "not healthy: the disk is full");
  await shows(page, "#freshness", /^Live$/);
  await page.unrouteAll({ behavior: "wait" });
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
