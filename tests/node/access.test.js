// The dashboard of a user who may see only part of the data, and what the console does with secrets.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { cells, eventually, launch, openPage, runInConsole, shows } from "./browser.js";
import { startServer } from "./server.js";

const browser = await launch();
after(() => browser.close());

const SHOP = `
  CREATE TABLE orders (id INT PRIMARY KEY, region TEXT, card TEXT, amount INT);
  CREATE MATERIALIZED VIEW regions AS SELECT region, SUM(amount) AS total FROM orders GROUP BY region;
  CREATE VIEW takings WITH METRICS LANGUAGE YAML AS $$
source: orders
fields: [{name: region, expr: region}]
measures: [{name: total, expr: SUM(amount)}]
$$;
  INSERT INTO orders VALUES (1, 'EU', 'a', 1), (2, 'EU', 'b', 20), (3, 'US', 'c', 300);
  CREATE USER ana PASSWORD 'her own';
  CREATE ROW ACCESS POLICY own ON orders GRANT TO (ana) FILTER USING (region = 'EU')`;

async function openAsAna(t, grants, fragment = "") {
  const server = await startServer(t, { password: "open sesame" });
  await server.sql(`${SHOP}; ${grants}`);
  return { server, page: await openPage(t, browser, server.url + fragment, { httpCredentials: { username: "ana", password: "her own" } }) };
}

test("a user's page follows each change of access", async (t) => {
  const { server, page } = await openAsAna(t, "");
  const filter = (condition) => server.sql(`CREATE OR REPLACE ROW ACCESS POLICY own ON orders GRANT TO (ana) FILTER USING (${condition})`);
  await shows(page, "#figures", /User\s*ana/);
  await shows(page, "#trouble", "Nothing has been granted");

  await server.sql("GRANT SELECT ON regions TO ana");
  await eventually(() => cells(page), [["EU", "21"]]);
  assert.doesNotMatch(await page.locator("#graph").textContent(), /orders|0 rows/);
  assert.equal(await page.locator("#definition").textContent(), "Only admin can read the definition.");
  await server.sql("INSERT INTO orders VALUES (4, 'US', 'd', 400), (5, 'EU', 'e', 50)");
  await eventually(() => cells(page), [["EU", "71"]]);

  await filter("region = 'US'");
  await eventually(() => cells(page), [["US", "700"]]);
  await shows(page, "#freshness", /^Live$/);

  // The stored sums cannot be filtered by amount.
  await filter("amount < 30");
  await eventually(() => cells(page), [["EU", "21"]]);
  await shows(page, "#freshness", "Polling");
  assert.equal(await page.locator(".notice.bad:visible").count(), 0);

  await server.sql("REVOKE SELECT ON regions FROM ana");
  await page.locator("#table").waitFor({ state: "hidden" });
});

test("a grant on columns shows those, and a metric view the user's groups", async (t) => {
  const { page } = await openAsAna(t, "GRANT SELECT (region, amount) ON orders TO ana; GRANT SELECT ON takings TO ana", "#view=orders");
  await eventually(async () => (await cells(page)).sort(), [["EU", "1"], ["EU", "20"]]);
  await runInConsole(page, "SELECT card FROM orders");
  await shows(page, "#outcome", "42501");
  await page.getByRole("link", { name: /takings/ }).click();
  await eventually(() => cells(page), [["EU", "21"]]);
  assert.equal(await page.locator("#relation .notice.bad:visible").count(), 0);
});

test("a secret reaches neither the address nor the browser's storage", async (t) => {
  const server = await startServer(t);
  const secrets = ["CREATE USER bo PASSWORD 'hunter2'", "CREATE CONNECTION c WITH (type = 's3', endpoint = 'https://127.0.0.1:1', access_key_id = 'a', secret_access_key = 'hunter2')"];
  const page = await openPage(t, browser, `${server.url}#${new URLSearchParams({ sql: secrets[0] })}`);
  const kept = () => page.evaluate(() => JSON.stringify([location.href, history.state, localStorage, sessionStorage]));
  await shows(page, "#figures", /User\s*admin/);
  assert.doesNotMatch(await kept(), /hunter2/);
  for (const sql of secrets) {
    await runInConsole(page, sql);
    await shows(page, "#outcome", "Done");
    const said = await page.evaluate(() => {
      document.getElementById("share-sql").click();
      return document.getElementById("toast").textContent;
    });
    assert.match(said, /No link/);
    assert.doesNotMatch(await kept(), /hunter2/);
  }
});
