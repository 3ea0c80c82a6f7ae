// Each relation's health on the dashboard, with the cause of a problem and the way to mend it.

import assert from "node:assert/strict";
import { appendFile, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { cells, eventually, launch, openPage, shows } from "./browser.js";
import { startServer } from "./server.js";

const browser = await launch();
after(() => browser.close());

/** A file source `z` of the numbers 1 and 2, a view `m` of their sum, and a sink `a` of that. */
async function openPipeline(t, view, options = "") {
  const folder = await mkdtemp(join(tmpdir(), "viewmill-"));
  const server = await startServer(t);
  t.after(() => rm(folder, { recursive: true }));
  await server.sql(`
    CREATE TABLE z (n INTEGER) WITH (connector = 'file', path = '${folder}', format = 'csv' ${options});
    CREATE MATERIALIZED VIEW m AS SELECT SUM(n) AS total FROM z;
    CREATE SINK a FROM m WITH (connector = 'null')`);
  const file = join(folder, "a.csv");
  await writeFile(file, "n\n1\n2\n");
  await eventually(() => server.sql("SELECT total FROM m"), [[3]]);
  const page = await openPage(t, browser, `${server.url}#view=${view}`);
  await shows(page, "#freshness", /^Live$/);
  return { page, file, append: (text) => appendFile(file, text) };
}

test("a stopped source stops what is behind it, and the page resumes it", async (t) => {
  const { page, file, append } = await openPipeline(t, "a");
  const kinds = await page.locator(".layer .kind").allTextContents();
  assert.deepEqual(kinds, ["file source", "materialized view", "null sink"]);
  assert.equal(await page.locator(".edge").count(), 2);
  await shows(page, ".node[data-kind=table] .state", /^2 rows · .+B · lag 0$/);
  await shows(page, ".node[data-kind=table] .rate", /^[\d.]+\/s$/);

  await append("seven\n10\n");
  await shows(page, "#freshness", "Stopped");
  await shows(page, "#trouble", "a.csv:4");
  await shows(page, ".node[data-kind=sink] .fault", "Stopped: through z");
  assert.doesNotMatch(await page.locator("#graph").textContent(), /lag 0/);

  await page.getByRole("link", { name: "1 problem" }).click();
  const problems = page.getByRole("region", { name: "Problems" });
  await shows(page, "#problems", "RESUME SKIP");
  await problems.getByRole("link", { name: "z" }).click();
  await eventually(() => cells(page), [["1"], ["2"]]);
  await writeFile(file, "n\n1\n2\n7\n10\n");
  await page.locator("#trouble").getByRole("button", { name: "Run" }).click();
  await eventually(() => cells(page), [["1"], ["2"], ["7"], ["10"]]);
  await shows(page, "#freshness", /^Live$/);
});

test("a source that RESUME leaves stopped offers to skip the record", async (t) => {
  const { page, append } = await openPipeline(t, "m");
  const stopped = page.locator("#trouble li", { hasText: "Stopped" });
  const press = (name) => stopped.getByRole("button", { name }).click();
  await append("seven\n10\neight\n100\n");
  for (const [place, total] of [["a.csv:4", "13"], ["a.csv:6", "113"]]) {
    await shows(page, "#trouble .cause", place);
    assert.deepEqual(await stopped.getByRole("button").allTextContents(), ["Run"]);
    await press("Run");
    await press("Skip the record");
    await eventually(() => cells(page), [[total]]);
  }
});

test("a source that has skipped a record says so, and leads to the record", async (t) => {
  const { page, append } = await openPipeline(t, "m", ", on_error = 'skip'");
  await append("seven\n10\n");
  await eventually(() => cells(page), [["13"]]);
  await shows(page, "#freshness", "Skipping");
  await page.locator("#trouble").getByRole("button", { name: "Open in the console" }).click();
  await page.keyboard.press("Control+Enter");
  await shows(page, "#statements tbody", "seven");
  await page.locator("#trouble").getByRole("button", { name: "Run" }).click();
  await shows(page, "#freshness", /^Live$/);
  await page.locator("#problem-count").waitFor({ state: "hidden" });
});

test("a source that holds back a last line is behind until the line ends", async (t) => {
  const { page, append } = await openPipeline(t, "z");
  await append("3");
  await shows(page, "#freshness", "Behind");
  await shows(page, "#trouble", "a.csv");
  await append("0\n");
  await eventually(() => cells(page), [["1"], ["2"], ["30"]]);
  await shows(page, "#freshness", /^Live$/);
});

test("a healthy source that keeps no rows is live", async (t) => {
  const { page } = await openPipeline(t, "z", ", retain = false");
  await shows(page, "#note", "keeps no rows");
  assert.equal(await page.locator(".notice.bad:visible, #problem-count:visible").count(), 0);
});

test("a failing view names the row that fails it, and heals", async (t) => {
  const server = await startServer(t);
  await server.sql(`
    CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 2);
    CREATE MATERIALIZED VIEW v AS SELECT id, DIV(6, n) AS q FROM t`);
  const page = await openPage(t, browser, server.url);
  await eventually(() => cells(page), [["1", "3"]]);
  await server.sql("INSERT INTO t VALUES (4711, 0)");
  await shows(page, "#freshness", "Failing");
  await shows(page, "#trouble", "division by zero");
  await shows(page, ".node[data-tone=bad]", "division by zero");
  await eventually(() => cells(page), []);
  await shows(page, "#trouble .cause", "4711");

  await server.sql("UPDATE t SET n = 1 WHERE n = 0");
  await eventually(() => cells(page), [["1", "3"], ["4711", "6"]]);
  await shows(page, "#freshness", /^Live$/);
  await eventually(() => page.locator(".node[data-tone=bad]").count(), 0);
});

test("a build shows its progress, and an unhealthy server its cause", async (t) => {
  const server = await startServer(t);
  await server.sql("CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT n FROM t");
  const page = await openPage(t, browser, `${server.url}#view=v&tab=definition`);
  // A real build would be over too soon, so the server's status is amended on its way.
  await page.routeWebSocket("**/v1/window", (socket) => {
    socket.connectToServer().onMessage((text) => {
      const { status } = JSON.parse(text);
      if (!status) return socket.send(text);
      const view = status.objects.find(({ name }) => name === "v");
      Object.assign(view, { progress: 0.425, health: { state: "building", problems: [] } });
      socket.send(JSON.stringify({ status: { ...status, error: "the disk is full" } }));
    });
  });
  await page.reload();
  await shows(page, "#freshness", "Building 42%");
  await shows(page, ".node .fault", "Building 42%");
  await shows(page, "#offline", "not healthy: the disk is full");
});
