// What a user does with the dashboard: links, themes, the keyboard and a small screen.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { cells, eventually, launch, openPage, shows } from "./browser.js";
import { startServer } from "./server.js";

const browser = await launch();
after(() => browser.close());

const SCORES = `
  CREATE TABLE scores (player TEXT, points INTEGER);
  CREATE MATERIALIZED VIEW totals AS
  SELECT player, SUM(points) AS points, COUNT(*) AS games FROM scores GROUP BY player;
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
    const note = () => (window.toasted ||= toast.checkVisibility() && toast.textContent);
    new MutationObserver(note).observe(toast, { childList: true });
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

test("a link keeps the view, its order and its chart, but not the console's SQL", async (t) => {
  const { page } = await openScores(t);
  await page.getByRole("textbox", { name: "SQL console" }).fill("SELECT 'secret'");
  await page.getByRole("button", { name: /^games/ }).click();
  await page.getByRole("tab", { name: "Chart" }).click();
  await page.getByRole("combobox", { name: "Show" }).selectOption({ label: "games" });
  const link = await copiedLink(page, "#relation");
  assert.doesNotMatch(link, /secret/);

  const other = await openPage(t, browser, link);
  await other.getByRole("figure", { name: "Chart of games by player" }).waitFor();
  await other.getByRole("link", { name: /scores/ }).click();
  await shows(other, "#name", "scores");
  await other.goBack();
  await other.getByRole("figure", { name: "Chart of games by player" }).waitFor();
  await other.getByRole("tab", { name: "Table" }).click();
  await eventually(() => cells(other), TOTALS.toReversed());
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
  await page.getByRole("button", { name: "Fit" }).focus();
  await press("Tab", "ArrowLeft", "Enter");
  await shows(page, "#name", "scores");
  await press("ArrowRight", "Enter");
  await shows(page, "#name", "totals");
  await press("Tab", "ArrowLeft");
  await shows(page, "#definition", "GROUP BY player");
  await press("/");
  await page.keyboard.type("SELECT 9 / 2");
  await press("Control+Enter");
  await eventually(() => cells(page, "#statements"), [["4.5"]]);
});

test("a narrow screen needs no sideways scrolling of the page", async (t) => {
  const { page } = await openScores(t, "", { viewport: { width: 340, height: 700 } });
  const overflow = () => page.locator("html").evaluate((root) => root.scrollWidth - root.clientWidth);
  await eventually(() => cells(page), TOTALS);
  await eventually(overflow, 0);
  await page.getByRole("tab", { name: "Chart" }).click();
  await page.getByRole("figure").waitFor();
  await eventually(overflow, 0);
});

test("cards stand in the order of the numbers in their names", async (t) => {
  const server = await startServer(t);
  const views = ["v_2", "v_11", "v_20", "v_100"];
  await server.sql("CREATE TABLE t (n INT)");
  for (const name of views.toSorted()) await server.sql(`CREATE VIEW ${name} AS SELECT n FROM t`);
  const page = await openPage(t, browser, server.url);
  await eventually(() => page.locator(".node strong").allTextContents(), ["t", ...views]);
});
