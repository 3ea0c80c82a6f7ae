// Partitions, refresh state and task runs on the dashboard.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { cells, eventually, launch, openPage, shows } from "./browser.js";
import { startServer } from "./server.js";

const browser = await launch();
after(() => browser.close());

const VIEW = `"it's ""held"""`;

async function openHeld(t) {
  const server = await startServer(t);
  await server.sql("CREATE TABLE t (day DATE, n INT) PARTITION BY day");
  await server.sql("INSERT INTO t VALUES ('2024-01-01', 2), ('2024-01-02', 3)");
  await server.sql(`
    CREATE MATERIALIZED VIEW ${VIEW} PARTITION BY day REFRESH MANUAL AS SELECT day, DIV(12, n) AS share FROM t;
    CREATE MATERIALIZED VIEW total AS SELECT SUM(n) AS n FROM t`);
  const link = new URLSearchParams({ view: `"viewmill"."public".${VIEW}` });
  const page = await openPage(t, browser, `${server.url}#${link}`);
  const columns = async (parent, ...picked) => (await cells(page, parent)).map((row) => picked.map((at) => row[at]));
  return { server, page, columns };
}

test("a held view shows what waits, and then the run that published it", async (t) => {
  const { server, page, columns } = await openHeld(t);
  await shows(page, "#refresh-state", "Refreshed on demand");
  await server.sql("UPDATE t SET n = 4 WHERE n = 3");
  await shows(page, "#freshness", "Awaits refresh");
  await shows(page, "#refresh-state", "2 changes waiting");
  await eventually(() => columns("#partitions", 0, 3, 4), [["p20240102", "1", "2"], ["p20240101", "1", "0"]]);
  await eventually(() => cells(page), [["2024-01-01", "6"], ["2024-01-02", "4"]]);

  await page.locator("#trouble").getByRole("button", { name: "Run" }).click();
  await shows(page, "#freshness", /^Live$/);
  await eventually(() => cells(page), [["2024-01-01", "6"], ["2024-01-02", "3"]]);
  await eventually(() => columns("#task-runs", 1, 2, 3, 4), [
    ["MANUAL", "SUCCESS", "2", "p20240102"],
    ["CREATE", "SUCCESS", "2", "p20240101,p20240102"],
  ]);
  await server.sql(`ALTER MATERIALIZED VIEW ${VIEW} INACTIVE`);
  await shows(page, "#refresh-state", "Inactive");
  await shows(page, "#freshness", "Stopped");
});

test("a held view that has begun to fail says so, beside the last good rows", async (t) => {
  const { server, page, columns } = await openHeld(t);
  await server.sql("UPDATE t SET n = 0 WHERE n = 3");
  await shows(page, "#freshness", "Failing");
  await assert.rejects(server.sql(`REFRESH MATERIALIZED VIEW ${VIEW}`), /zero/);
  await shows(page, "#trouble", "zero");
  await eventually(() => columns("#task-runs", 1, 2), [["MANUAL", "FAILED"], ["CREATE", "SUCCESS"]]);
  await eventually(() => cells(page), [["2024-01-01", "6"], ["2024-01-02", "4"]]);
});

test("a table lists its partitions, and a view that is always fresh has nothing to add", async (t) => {
  const { server, page, columns } = await openHeld(t);
  await page.locator('.node[data-kind="table"]').click();
  await shows(page, "#name", /^t$/);
  await server.sql("ALTER TABLE t DROP PARTITION p20240101");
  await eventually(() => columns("#partitions", 0, 3), [["p20240102", "1"]]);
  await page.getByRole("link", { name: /total/ }).click();
  await eventually(() => cells(page), [["3"]]);
  assert.equal(await page.locator("#refresh-state, #task-runs, #partitions").filter({ visible: true }).count(), 0);
});

test("partitions stand in the order of their values, and not of their names", async (t) => {
  const server = await startServer(t);
  const values = [2, -20, 100, 10, -3];
  await server.sql("CREATE TABLE t (n INT) PARTITION BY n");
  await server.sql(`INSERT INTO t VALUES ${values.map((value) => `(${value})`).join(", ")}`);
  const page = await openPage(t, browser, server.url);
  const bounds = async () => (await cells(page, "#partitions")).map((row) => Number(row[1]));
  await eventually(bounds, values.toSorted((a, b) => b - a));
  await page.getByRole("button", { name: /^partition_name/ }).click();
  await eventually(bounds, values.toSorted((a, b) => a - b));
});
