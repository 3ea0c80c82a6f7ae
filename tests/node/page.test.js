// What a user does with the dashboard: the console, links, themes, the keyboard and a small screen.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { cells, eventually, launch, openPage, runInConsole, shows } from "./browser.js";
import { startServer } from "./server.js";

const browser = await launch();
after(() => browser.close());

const SCORES = `
  CREATE TABLE scores (player TEXT, points INTEGER);
  CREATE MATERIALIZED VIEW totals AS SELECT player, SUM(points) AS points, COUNT(*) AS games FROM scores GROUP BY player;
  INSERT INTO scores VALUES ('ana', 3), ('ana', 4), ('bo', 9)`;
const TOTALS = [["ana", "7", "2"], ["bo", "9", "1"]];

async function openScores(t, fragment = "", options = {}) {
  const server = await startServer(t);
  await server.sql(SCORES);
  return { server, page: await openPage(t, browser, server.url + fragment, options) };
}

async function copiedLink(page, panel) {
  // The toast goes by itself, so the page notes what it said while it could be seen.
  await page.locator("#toast").evaluate((toast) => {
    new MutationObserver(() => (window.toasted ||= toast.checkVisibility() && toast.textContent)).observe(toast, { childList: true });
  });
  await page.locator(panel).getByRole("button", { name: "Copy link" }).click();
  await eventually(() => page.evaluate(() => window.toasted), "Link copied");
  return page.evaluate(() => navigator.clipboard.readText());
}

test("an empty server offers an example that works", async (t) => {
  const page = await openPage(t, browser, (await startServer(t)).url);
  await page.getByRole("button", { name: "Put this in the console" }).click();
  await page.keyboard.press("Enter");
  await eventually(() => cells(page), [["bowling", "212", ["1 Cy"]], ["darts", "320", ["1 Ana", "2 Bo"]]]);
  assert.equal(await page.locator("#welcome").isVisible(), false);
});

test("the console shows an error at its place, then the mended query's rows", async (t) => {
  const { page } = await openScores(t);
  await runInConsole(page, "SELECT 1;\nSELECT '🙂' AS face, pionts\nFROM totals");
  await shows(page, "#outcome", "line 2, column 21");
  await shows(page, "#failure strong", "pionts");
  assert.equal(await page.locator("#failure mark").textContent(), "pionts");

  // The faulty word is selected, so typing replaces it.
  await page.keyboard.type("points");
  await page.keyboard.press("Control+Enter");
  await eventually(async () => (await cells(page, "#result")).sort(), [["🙂", "7"], ["🙂", "9"]]);
  assert.equal(await page.locator("#failure").isVisible(), false);
});

test("the console counts a write's rows, and tells NULL from text", async (t) => {
  const { page } = await openScores(t);
  await runInConsole(page, "UPDATE scores SET points = 1 WHERE player = 'ana'");
  await shows(page, "#outcome", "2 rows changed");
  await runInConsole(page, `SELECT CAST(NULL AS TEXT) AS a, 'NULL' AS b, 'a"\\' AS c, STRUCT(1 AS z, 'x' AS "1") AS d`);
  await eventually(() => cells(page, "#result"), [["NULL", "NULL", 'a"\\', "z11x"]]);
  assert.equal(await page.locator("#result .absent").count(), 1);
});

test("of an answer too long for the page, the first rows are shown", async (t) => {
  const { page } = await openScores(t);
  await runInConsole(page, "SELECT REPEAT('x', 10000) AS filler FROM generate_series(1, 3000)");
  await shows(page, "#warnings", "only its first rows were read");
  await shows(page, "#result .count", "1–100 of the first");
});

test("a link fills the console in, and never runs it", async (t) => {
  const { server, page } = await openScores(t);
  const sql = "DELETE FROM scores -- & #+%\n";
  await page.locator("#sql").fill(sql);
  const other = await openPage(t, browser, await copiedLink(page, "#console"));
  await eventually(() => cells(other), TOTALS);
  assert.equal(await other.locator("#sql").inputValue(), sql);
  await shows(other, "#outcome", "not run");
  assert.deepEqual(await server.sql("SELECT COUNT(*) FROM scores"), [[3]]);
  await other.getByRole("button", { name: "Run" }).click();
  await shows(other, "#outcome", "3 rows changed");
});

test("a link keeps the view, its order and its chart, but not the console's SQL", async (t) => {
  const { server, page } = await openScores(t);
  await page.locator("#sql").fill("SELECT 'secret'");
  await page.getByRole("button", { name: /^games/ }).click();
  await page.getByRole("tab", { name: "Chart" }).click();
  await page.getByRole("combobox", { name: "Show" }).selectOption({ label: "games" });
  const link = await copiedLink(page, "#relation");
  assert.doesNotMatch(link, /secret/);

  const other = await openPage(t, browser, link);
  await other.getByRole("img", { name: "Chart of games by player, with 2 values" }).locator("canvas").waitFor();
  assert.deepEqual(await cells(other), TOTALS.toReversed());
  await server.sql("INSERT INTO scores VALUES ('cy', 1)");
  await other.getByRole("img", { name: "with 3 values" }).waitFor();
  await other.getByRole("link", { name: /scores/ }).click();
  await shows(other, "#name", "scores");
  await other.goBack();
  await other.getByRole("img", { name: "Chart of games by player" }).waitFor();
});

test("the theme follows the system until one is chosen, which is remembered", async (t) => {
  const { page } = await openScores(t, "", { colorScheme: "dark" });
  const isDark = () => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)) < 128);
  assert.equal(await isDark(), true);
  await page.getByRole("button", { name: "Light theme" }).click();
  assert.equal(await isDark(), false);
  await page.reload();
  await page.getByRole("button", { name: "Dark theme" }).waitFor();
  assert.equal(await isDark(), false);
});

test("the keyboard reaches the graph, the tabs and the console", async (t) => {
  const { page } = await openScores(t);
  await eventually(() => cells(page), TOTALS);
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await press("Tab", "Tab", "Tab", "Enter");
  await shows(page, "#name", "scores");
  await press("ArrowRight", "Enter");
  await shows(page, "#name", "totals");
  await press("Tab", "ArrowLeft");
  await shows(page, "#definition", "GROUP BY player");
  await press("/");
  await page.keyboard.type("SELECT 9 / 2");
  await press("Control+Enter");
  await eventually(() => cells(page, "#result"), [["4.5"]]);
});

test("a narrow screen needs no sideways scrolling of the page", async (t) => {
  const { page } = await openScores(t, "", { viewport: { width: 340, height: 700 } });
  const overflow = () => page.evaluate(() => document.documentElement.scrollWidth - document.documentElement.clientWidth);
  await eventually(() => cells(page), TOTALS);
  await eventually(overflow, 0);
  await page.getByRole("tab", { name: "Chart" }).click();
  await page.locator("canvas").waitFor();
  await eventually(overflow, 0);
});
