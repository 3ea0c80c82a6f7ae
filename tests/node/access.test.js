// Logging in and out, and the dashboard of a user who may see only part of the data.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { cells, eventually, launch, logIn, openPage, runInConsole, shows } from "./browser.js";
import { startServer } from "./server.js";

const browser = await launch();
after(() => browser.close());

const ADMIN = { user: "admin", password: "open sesame" };
const ANA = { user: "ana", password: "her own" };
const BOB = { user: "bob", password: "his own" };
const SHOP = `
  CREATE TABLE orders (id INT PRIMARY KEY, region TEXT, card TEXT, amount INT);
  CREATE MATERIALIZED VIEW regions AS SELECT region, SUM(amount) AS total FROM orders GROUP BY region;
  CREATE VIEW takings WITH METRICS LANGUAGE YAML AS $$
source: orders
fields: [{name: region, expr: region}]
measures: [{name: total, expr: SUM(amount)}]
$$;
  INSERT INTO orders VALUES (1, 'EU', 'card-a', 1), (2, 'EU', 'card-b', 20), (3, 'US', 'card-c', 300);
  CREATE USER ana PASSWORD 'her own';
  CREATE USER bob PASSWORD 'his own';
  CREATE ROW ACCESS POLICY own ON orders GRANT TO (ana) FILTER USING (region = 'EU');
  CREATE ROW ACCESS POLICY every ON orders GRANT TO (bob) FILTER USING (TRUE)`;
const MASKED = `
  GRANT SELECT ON orders TO ana, bob;
  CREATE MASKING POLICY hide ON orders (card) USING NULL EXCEPT (bob)`;
const ALL_ROWS = [["1", "EU", "card-a", "1"], ["2", "EU", "card-b", "20"], ["3", "US", "card-c", "300"]];
const ANAS_ROWS = [["1", "EU", "NULL", "1"], ["2", "EU", "NULL", "20"]];

async function openAs(t, login, grants, fragment = "") {
  const server = await startServer(t, { password: ADMIN.password });
  await server.sql(`${SHOP}; ${grants}`);
  return { server, page: await openPage(t, browser, server.url + fragment, { login }) };
}

/** All of the page's text, hidden or not, with the console's editor. */
async function everything(page) {
  const editor = await page.locator("#sql .cm-line").allTextContents();
  return [await page.content(), ...editor].join("\n");
}

test("the form refuses a wrong password, and a logout leaves nothing behind", async (t) => {
  const { page } = await openAs(t, { user: "bob", password: "a guess" }, MASKED, "#view=orders&filter=card:eq:card-c");
  await shows(page, "#login-failure", /password/);
  assert.deepEqual(await cells(page), []);
  await logIn(page, BOB);
  await eventually(() => cells(page), [ALL_ROWS[2]]);
  await runInConsole(page, "SELECT card FROM orders WHERE card = 'card-a'");
  await eventually(() => cells(page, "#statements"), [["card-a"]]);
  assert.equal(await page.evaluate(() => document.cookie), "");

  await page.getByRole("button", { name: "Log out" }).click();
  await page.getByRole("form", { name: "Log in" }).waitFor();
  await eventually(async () => /card-|orders|\bbob/.exec(await everything(page))?.[0], undefined);
  await eventually(() => page.evaluate(() => JSON.stringify([location.hash, localStorage])), '["",{}]');
  await page.reload();
  await logIn(page, ANA);
  await shows(page, "#user", "ana");
});

test("when the browser's login becomes another's, an open page drops the first one's rows", async (t) => {
  const { server, page } = await openAs(t, BOB, MASKED, "#view=orders");
  await eventually(() => cells(page), ALL_ROWS);
  await runInConsole(page, "SELECT card FROM orders WHERE id = 3");
  await eventually(() => cells(page, "#statements"), [["card-c"]]);
  await page.evaluate(() => {
    const look = () => {
      const isAna = document.getElementById("user").textContent === "ana";
      window.hasMixed ||= isAna && document.body.textContent.includes("card-");
    };
    new MutationObserver(look).observe(document.body, { childList: true, subtree: true });
  });

  // The page is not told of this login, except by the server.
  assert.ok((await page.context().request.post(`${server.url}v1/login`, { data: ANA })).ok());
  await shows(page, "#user", "ana");
  await server.sql("INSERT INTO orders VALUES (4, 'US', 'card-d', 4), (5, 'EU', 'card-e', 5)");
  await eventually(() => cells(page), [...ANAS_ROWS, ["5", "EU", "NULL", "5"]]);
  assert.equal(await page.evaluate(() => window.hasMixed), false);
});

test("admin views the page as another user, in every window, and comes back", async (t) => {
  const { server, page } = await openAs(t, ADMIN, MASKED, "#view=orders");
  await eventually(() => cells(page), ALL_ROWS);
  const other = await page.context().newPage();
  await other.goto(`${server.url}#view=orders`);
  await eventually(() => cells(other), ALL_ROWS);

  await page.getByRole("combobox", { name: "View as" }).selectOption("ana");
  for (const each of [page, other]) {
    await eventually(() => cells(each), ANAS_ROWS);
    await shows(each, "#viewing", "You see and act as ana");
    assert.doesNotMatch(await everything(each), /card-|regions/);
  }
  await other.getByRole("button", { name: "Back to admin" }).click();
  for (const each of [page, other]) await eventually(() => cells(each), ALL_ROWS);
  assert.equal(await page.locator("#viewing").isVisible(), false);
});

test("where admin needs no password, the page opens at once and can still log in as another", async (t) => {
  const server = await startServer(t);
  await server.sql(`${SHOP}; ${MASKED}`);
  const page = await openPage(t, browser, `${server.url}#view=orders`);
  await eventually(() => cells(page), ALL_ROWS);
  await page.locator("#account").getByRole("button", { name: "Log in" }).click();
  await logIn(page, ANA);
  await eventually(() => cells(page), ANAS_ROWS);
  assert.equal(await page.getByRole("combobox", { name: "View as" }).isVisible(), false);
  await page.getByRole("button", { name: "Log out" }).click();
  await shows(page, "#user", "admin");
});

test("a change of password ends the login", async (t) => {
  const { server, page } = await openAs(t, BOB, MASKED, "#view=orders");
  await eventually(() => cells(page), ALL_ROWS);
  await server.sql("ALTER USER bob PASSWORD 'a new one'");
  await page.getByRole("form", { name: "Log in" }).waitFor();
  assert.doesNotMatch(await everything(page), /card-/);
  await logIn(page, { user: "bob", password: "a new one" });
  await eventually(() => cells(page), ALL_ROWS);
});

test("a user's page follows each change of access", async (t) => {
  const { server, page } = await openAs(t, ANA, "");
  const filter = (condition) => {
    return server.sql(`CREATE OR REPLACE ROW ACCESS POLICY own ON orders GRANT TO (ana) FILTER USING (${condition})`);
  };
  await shows(page, "#note", "Nothing has been granted");

  await server.sql("GRANT SELECT ON regions TO ana");
  await eventually(() => cells(page), [["EU", "21"]]);
  assert.doesNotMatch(await page.locator("#graph").textContent(), /orders|0 rows/);
  assert.equal(await page.locator("#definition").textContent(), "Only admin can read the definition.");
  await server.sql("INSERT INTO orders VALUES (4, 'US', 'd', 400), (5, 'EU', 'e', 50)");
  await eventually(() => cells(page), [["EU", "71"]]);

  await filter("region = 'US'");
  await eventually(() => cells(page), [["US", "700"]]);
  // The stored sums cannot be filtered by amount, so the server works these out anew.
  await filter("amount < 30");
  await eventually(() => cells(page), [["EU", "21"]]);
  await shows(page, "#freshness", /^Live$/);
  assert.equal(await page.locator(".notice.bad:visible").count(), 0);

  await server.sql("REVOKE SELECT ON regions FROM ana");
  await shows(page, "#note", "Nothing has been granted");
  assert.deepEqual(await cells(page), []);
});

test("a revoke on a quiet server clears the explorer and the console's results", async (t) => {
  const { server, page } = await openAs(t, ANA, "GRANT SELECT ON takings TO ana", "#view=takings");
  await eventually(() => cells(page, "#explorer"), [["EU", "21"]]);
  await runInConsole(page, "SELECT MEASURE(total) FROM takings");
  await eventually(() => cells(page, "#statements"), [["21"]]);
  await server.sql("REVOKE SELECT ON takings FROM ana");
  await shows(page, "#note", "No table or view with this name is granted");
  assert.deepEqual(await cells(page, "main"), []);
  assert.equal(await page.locator("#freshness").isVisible(), false);
});

test("a grant on columns shows those", async (t) => {
  const { page } = await openAs(t, ANA, "GRANT SELECT (region, amount) ON orders TO ana", "#view=orders");
  await eventually(() => cells(page), [["EU", "1"], ["EU", "20"]]);
  await shows(page, "#table .count", "2 rows");
  assert.equal(await page.locator("#relation .notice.bad:visible").count(), 0);
});

test("a user under a row policy is told that a view awaits its refresh", async (t) => {
  const { server, page } = await openAs(t, ANA, `
    CREATE MATERIALIZED VIEW held REFRESH MANUAL AS SELECT region, SUM(amount) AS total FROM orders GROUP BY region;
    GRANT SELECT ON held TO ana`);
  await eventually(() => cells(page), [["EU", "21"]]);
  await server.sql("INSERT INTO orders VALUES (4, 'EU', 'd', 400)");
  await shows(page, "#freshness", "Awaits refresh");
  assert.deepEqual(await cells(page), [["EU", "21"]]);
  assert.doesNotMatch(await page.locator("#relation").textContent(), /nothing waiting/);
  await server.sql("REFRESH MATERIALIZED VIEW held");
  await eventually(() => cells(page), [["EU", "421"]]);
});

test("only admin has the Operators tab", async (t) => {
  const { page } = await openAs(t, ADMIN, "GRANT SELECT ON regions TO ana", "#view=regions&tab=operators");
  await shows(page, "#operators", "of processor time in all");
  await page.getByRole("combobox", { name: "View as" }).selectOption("ana");
  await eventually(() => cells(page), [["EU", "21"]]);
  assert.deepEqual(await page.getByRole("tab").allTextContents(), ["Table", "Chart", "Definition"]);
});
