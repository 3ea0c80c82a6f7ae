// The SQL console: what it runs, what it says of each statement, its session, its drafts and its completions.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { after, test } from "node:test";
import { bundleEditor, VENDOR } from "../../scripts/bundle-editor.js";
import { cells, eventually, launch, logIn, openPage, runInConsole, shows } from "./browser.js";
import { startServer } from "./server.js";

const browser = await launch();
after(() => browser.close());

const SCORES = `
  CREATE TABLE scores (player TEXT, points INTEGER);
  INSERT INTO scores VALUES ('ana', 3), ('ana', 4), ('bo', 9);
  CREATE TABLE log (n INTEGER PRIMARY KEY)`;
const ADMIN = { user: "admin", password: "admin's password" };
const BO = "CREATE USER bo PASSWORD 'bo''s password'";
/** It takes minutes, and little memory. */
const SLOW = "SELECT SUM(a.n * b.n % 7) AS total FROM numbers a, numbers b WHERE (a.n + b.n) % 1000 = a.n * b.n % 997";
const NUMBERS = "CREATE TABLE numbers (n BIGINT); INSERT INTO numbers SELECT * FROM generate_series(1, 30000)";

const connected = (page) => shows(page, "#connection", "Connected");

async function openConsole(t, sql = SCORES, login = undefined) {
  const server = await startServer(t, { password: login?.password });
  await server.sql(sql);
  const page = await openPage(t, browser, server.url, { login });
  await connected(page);
  return { server, page };
}

const editor = (page) => page.getByRole("textbox", { name: "SQL console" });
const press = (page, name) => page.locator("#console").getByRole("button", { name, exact: true }).click();
const draftTitles = (page) => page.locator(".draft > :first-child").allTextContents();
const effects = (page) => page.locator(".statement-effect").allTextContents();
const fates = (page) => page.locator(".statement-fate").allTextContents();
const account = (page) => page.locator(".console-account").textContent();
const logged = async (server) => (await server.sql("SELECT n FROM log ORDER BY n")).flat();
const stored = (page) => page.evaluate(() => JSON.stringify([location.href, localStorage, sessionStorage]));
const finished = (page) => page.locator("#run:not([aria-disabled])").waitFor();

async function draft(page) {
  return (await page.locator("#sql .cm-line:not(:has(.cm-placeholder))").allTextContents()).join("\n");
}

async function run(page, sql) {
  await runInConsole(page, sql);
  await finished(page);
}

test("the vendored editor and its licences are what the pinned packages give", async () => {
  for (const [name, text] of Object.entries(bundleEditor())) {
    assert.ok((await readFile(join(VENDOR, name), "utf8")) === text, `${name} differs: run \`npm run bundle-editor\``);
  }
  const lock = await readFile(new URL("../../package-lock.json", import.meta.url), "utf8");
  assert.doesNotMatch(lock, /"resolved"/, "install with --omit-lockfile-registry-resolved");
});

test("a double click or a held key runs once, and a selection runs alone", async (t) => {
  const { server, page } = await openConsole(t);
  const count = async (player) => (await server.sql(`SELECT 1 FROM scores WHERE player = '${player}'`)).length;
  const insert = (player) => `INSERT INTO scores VALUES ('${player}', 1);`;

  // The first run is over before the second click, so it is not merely that the console is busy.
  await editor(page).fill(insert("clicked"));
  await page.locator("#run").hover();
  for (const clickCount of [1, 2]) {
    await page.mouse.down({ clickCount });
    await page.mouse.up({ clickCount });
    await finished(page);
  }
  assert.equal(await count("clicked"), 1);

  await editor(page).fill(insert("held"));
  await page.keyboard.down("Control");
  for (let repeats = 0; repeats < 3; repeats++) {
    await page.keyboard.down("Enter");
    await finished(page);
  }
  await page.keyboard.up("Enter");
  await page.keyboard.up("Control");
  assert.equal(await count("held"), 1);
  await press(page, "Run");
  await finished(page);
  assert.equal(await count("held"), 2);

  await editor(page).fill(`${insert("first")}\n${insert("second")}`);
  await page.keyboard.press("Shift+Home");
  await press(page, "Run selection");
  await finished(page);
  assert.deepEqual([await count("first"), await count("second")], [0, 1]);
});

test("each statement says what it did, and its rows are text", async (t) => {
  const { page } = await openConsole(t);
  await run(page, "UPDATE scores SET points = 1 WHERE player = 'nobody'");
  await shows(page, "#outcome", "0 rows updated");
  await run(page, `
    CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (1), (2), (3); UPDATE t SET n = 0 WHERE n > 1;
    DELETE FROM t WHERE n = 1; SELECT n FROM t; DROP TABLE t;
    SELECT CAST(NULL AS TEXT) AS a, 'NULL' AS b, '<i>"\\' AS "<i>", 9007199254740993 AS d`);
  const expected = ["3 rows inserted", "2 rows updated", "1 row deleted", "2 rows", "Table dropped", "1 row"];
  assert.deepEqual(await effects(page), ["Table created", ...expected]);
  assert.deepEqual(await cells(page, "#statements"), [["0"], ["0"], ["NULL", "NULL", '<i>"\\', "9007199254740993"]]);
  assert.equal(await page.locator("#statements .absent").count(), 1);
  assert.equal(await page.locator("#console i").count(), 0);
  await shows(page, "#outcome", "7 statements ran");
  await run(page, "DROP TABLE IF EXISTS t");
  assert.deepEqual(await effects(page), ["Table dropped, if need be"]);

  const inserts = Array.from({ length: 30 }, (_, n) => `INSERT INTO log VALUES (${n});`);
  await run(page, `SELECT 1; ${inserts.join(" ")}`);
  const listed = () => page.locator(".statement-number:visible").allTextContents();
  const numbers = Array.from({ length: 31 }, (_, index) => String(index + 1));
  assert.deepEqual(await listed(), ["1", ...numbers.slice(-20)]);
  await press(page, "Show 10 earlier statements");
  assert.deepEqual(await listed(), numbers);
});

test("a script that fails part way says what was kept", async (t) => {
  const { server, page } = await openConsole(t);
  const add = (n) => `INSERT INTO log VALUES (${n})`;
  await run(page, [add(1), add(2), add(1), add(3), add(4)].join(";\n"));
  assert.equal(await account(page), "Statement 3 failed. Statements 1–2 were kept. Statements 4–5 were not run.");
  assert.deepEqual(await logged(server), [1, 2]);

  await run(page, `${add(3)};\nSELEC 1`);
  assert.match(await account(page), /^Nothing was changed/);
  assert.deepEqual(await logged(server), [1, 2]);

  await run(page, [add(3), "BEGIN", add(4), add(1), "COMMIT"].join(";\n"));
  const said = "Statement 4 failed. Statement 1 was kept. Statement 3 was not committed. Statement 5 was not run.";
  assert.equal(await account(page), said);
  await shows(page, "#transaction", "has failed");
  await press(page, "Roll back");
  await shows(page, "#outcome", "Rolled back");
  assert.deepEqual(await logged(server), [1, 2, 3]);

  await run(page, ["BEGIN", add(5), "SAVEPOINT s", add(6), "ROLLBACK TO s", add(7), "COMMIT"].join(";\n"));
  assert.deepEqual(await fates(page), ["", "", "", "rolled back", "", "", ""]);
  assert.deepEqual(await logged(server), [1, 2, 3, 5, 7]);

  // Another session takes the key first, so it is the COMMIT that fails.
  await run(page, `BEGIN; ${add(8)}`);
  await server.sql(add(8));
  await run(page, `${add(9)}; COMMIT`);
  assert.match(await account(page), /^Statement 2 failed\. The transaction was rolled back\./);
  assert.deepEqual(await fates(page), ["rolled back"]);
  assert.deepEqual(await logged(server), [1, 2, 3, 5, 7, 8]);
});

test("USE, SET and a transaction last from one run to the next", async (t) => {
  const { server, page } = await openConsole(t, `${SCORES}; CREATE SCHEMA s2`);
  await run(page, "BEGIN; INSERT INTO log VALUES (1)");
  await shows(page, "#transaction", "is open");
  assert.deepEqual(await fates(page), ["", "not committed"]);
  assert.deepEqual(await logged(server), []);
  await press(page, "Commit");
  await shows(page, "#outcome", "Committed");
  assert.deepEqual(await logged(server), [1]);
  assert.equal(await page.locator("#transaction").isVisible(), false);

  await run(page, "USE s2");
  await run(page, "CREATE TABLE here (n INTEGER); INSERT INTO here VALUES (5)");
  await run(page, "SET default_transaction_read_only = on");
  await run(page, "INSERT INTO here VALUES (6)");
  await shows(page, "#outcome", "SQLSTATE 25006");
  assert.deepEqual(await server.sql("SELECT n FROM s2.here"), [[5]]);
});

test("a cancelled CREATE MATERIALIZED VIEW makes no view, and a cancel that came late says so", async (t) => {
  const { server, page } = await openConsole(t, `${SCORES}; ${NUMBERS}`);
  await runInConsole(page, `INSERT INTO log VALUES (1); CREATE MATERIALIZED VIEW slow AS ${SLOW}; DELETE FROM log`);
  const views = () => server.sql("SELECT status FROM information_schema.materialized_views");
  await eventually(views, [["building"]]);
  await press(page, "Cancel");
  await finished(page);
  assert.equal(await page.locator("#outcome").textContent(), "Cancelled");
  assert.equal(await account(page), "Statement 2 was cancelled. Statement 1 was kept. Statement 3 was not run.");
  assert.deepEqual(await views(), []);
  assert.deepEqual(await logged(server), [1]);

  // The answers are held back, so the page still shows a run that the server has finished.
  let held = null;
  await page.routeWebSocket(/v1\/window/, (socket) => {
    socket.connectToServer().onMessage((text) => (held ? held.push(() => socket.send(text)) : socket.send(text)));
  });
  await page.reload();
  await connected(page);
  held = [];
  await runInConsole(page, "INSERT INTO log VALUES (2)");
  await eventually(() => logged(server), [1, 2]);
  await page.keyboard.press("Escape");
  await shows(page, "#outcome", "Cancelling");
  for (const send of held) send();
  held = null;
  await shows(page, "#outcome", "Finished before it could be cancelled. 1 row inserted");
});

test("a session lost with the socket is said to be, and so is a run whose outcome is unknown", async (t) => {
  const { server, page } = await openConsole(t, `${SCORES}; ${NUMBERS}`);
  let hangUp;
  await page.routeWebSocket(/v1\/window/, (socket) => {
    const upstream = socket.connectToServer();
    hangUp = () => Promise.all([socket.close(), upstream.close()]);
  });
  await page.reload();
  await connected(page);
  await run(page, "BEGIN; INSERT INTO log VALUES (1)");
  await hangUp();
  await shows(page, "#session", /SET and USE no longer apply.*transaction was rolled back/);
  assert.deepEqual(await fates(page), ["", "rolled back"]);
  assert.equal(await page.locator("#transaction").isVisible(), false);
  await connected(page);
  await run(page, "SELECT COUNT(*) FROM log");
  assert.deepEqual(await cells(page, "#statements"), [["0"]]);

  await runInConsole(page, `INSERT INTO log VALUES (2); ${SLOW}`);
  await eventually(() => effects(page), ["1 row inserted"]);
  await server.stop();
  await shows(page, "#outcome", "unknown");
  assert.match(await account(page), /^Statement 1 was kept\. Anything after statement 1 may or may not/);
  await run(page, "DELETE FROM log");
  await shows(page, "#failure strong", "nothing was run");
});

test("an error is marked at the word that is wrong", async (t) => {
  const { page } = await openConsole(t);
  const metric = (from, to) => {
    const yaml = "version: 1.1\nsource: scores\ndimensions:\n  - name: who\n    expr: player\nmeasures:\n"
      + "  - name: total\n    expr: SUM(points)";
    return `CREATE VIEW m WITH METRICS LANGUAGE YAML AS $$\n${yaml.replace(from, to)}\n$$`;
  };
  const typos = [
    ["SELECT 1;\nSELECT '🙂' AS face, pionts\nFROM scores", "pionts"],
    ["CREATE TABLE t (\n  a INTEGER,\n  b INTEGR)", "INTEGR"],
    ["SELECT CAST(points AS TXET) FROM scores", "TXET"],
    ["SELECT 1; INSERT INTO scroes VALUES ('cy', 1)", "scroes"],
    ["INSERT INTO scores (player, pionts) VALUES ('cy', 1)", "pionts"],
    [metric("measures", "measrues"), "measrues"],
    // A wrong value in YAML is marked by its key.
    [metric("points", "pionts"), "expr", "expr: SUM(pionts)"],
    [metric("scores", "scroes"), "source"],
  ];
  const [found, expected] = [[], []];
  for (const [sql, word, start = word] of typos) {
    await run(page, sql);
    const lines = sql.slice(0, sql.indexOf(start)).split("\n");
    expected.push([`line ${lines.length}, column ${[...lines.at(-1)].length + 1}`, word, word]);
    const place = /line \d+, column \d+/.exec(await page.locator("#outcome").textContent())?.[0];
    const marked = async (selector) => (await page.locator(selector).allTextContents()).join("");
    found.push([place, await marked("#failure mark"), await marked("#sql .fault")]);
  }
  assert.deepEqual(found, expected);
});

test("an error in a selection is placed in the draft, and the selection stays", async (t) => {
  const { page } = await openConsole(t);
  const selected = "SELECT pionts FROM scores";
  await editor(page).fill(`DELETE FROM scores;\n/* 🙂 */ ${selected}`);
  for (let count = 0; count < selected.length; count++) await page.keyboard.press("Shift+ArrowLeft");
  await press(page, "Run selection");
  await shows(page, "#outcome", "line 2, column 16");
  assert.equal(await page.locator("#sql .fault").textContent(), "pionts");
  await shows(page, "#run", "Run selection");
  await editor(page).fill("SELECT points FROM scores");
  assert.equal(await page.locator("#sql .fault").count(), 0);
});

test("each result is exported whole, without running again, and leaves the page when access changes", async (t) => {
  const { server, page } = await openConsole(t, `${SCORES}; ${BO}; GRANT SELECT ON scores TO bo`, ADMIN);
  const numbers = Array.from({ length: 2500 }, (_, index) => index + 1);
  await run(page, `INSERT INTO log SELECT * FROM generate_series(1, 2500) RETURNING n; SELECT '=1+1' AS f`);
  await shows(page, "#statements", "Only the first 1,000 of 2,500 rows are shown");
  const exported = async (index) => {
    const item = page.locator("#statements > li").nth(index);
    await item.getByRole("button", { name: "Export" }).click();
    await item.getByText("in the query's own order").waitFor();
    const started = page.waitForEvent("download");
    await item.getByRole("button", { name: "Download CSV" }).click();
    return (await readFile(await (await started).path(), "utf8")).trim().split(/\r?\n/);
  };
  const [head, ...rows] = await exported(0);
  assert.deepEqual([head, rows.map(Number).sort((a, b) => a - b)], ["n", numbers]);
  assert.match((await exported(1))[1], /^"?'=1\+1"?$/);
  assert.deepEqual(await logged(server), numbers);

  await page.getByLabel("View as").selectOption("bo");
  await eventually(() => effects(page), []);
  await page.getByRole("link", { name: /scores/ }).waitFor();
  await run(page, "SELECT points FROM scores ORDER BY points");
  assert.deepEqual(await cells(page, "#statements"), [["3"], ["4"], ["9"]]);
  await server.sql("REVOKE SELECT ON scores FROM bo");
  await eventually(() => cells(page, "#statements"), []);
  assert.equal(await page.locator("#statements").getByRole("button", { name: "Export" }).count(), 0);
});

test("names are completed as they must be written", async (t) => {
  const { page } = await openConsole(t, `${SCORES}; CREATE SCHEMA shop;
    CREATE TABLE shop."Order ""lines""" ("order" INTEGER, "<b>Unit price" INTEGER, plant TEXT)`);
  const options = () => page.locator("#sql .cm-completionLabel").allTextContents();
  /** Types up to the bar, with the rest after the cursor, and takes the first completion. */
  const complete = async (text, first) => {
    const [before, rest = ""] = text.split("|");
    await editor(page).fill(before.slice(0, -1) + rest);
    for (let count = 0; count < rest.length; count++) await page.keyboard.press("ArrowLeft");
    await page.keyboard.type(before.at(-1));
    await eventually(async () => (await options())[0], first);
    await page.locator("#sql .cm-tooltip-autocomplete:not(.cm-tooltip-autocomplete-disabled)").waitFor();
    await page.keyboard.press("Tab");
    return draft(page);
  };
  const lines = 'shop."Order ""lines"""';
  assert.equal(await complete("SELECT * FROM sc", "scores"), "SELECT * FROM scores");
  assert.equal(await complete("SELECT pla| FROM scores", "player"), "SELECT player FROM scores");
  assert.equal(await complete("DESCRIBE shop.", 'Order "lines"'), `DESCRIBE ${lines}`);
  assert.equal(await complete(`DESCRIBE ${lines}; SELECT * FROM scores WHERE pla`, "player"),
    `DESCRIBE ${lines}; SELECT * FROM scores WHERE player`);
  assert.equal(await complete(`SELECT l.pla| FROM scores s, ${lines} AS l`, "plant"),
    `SELECT l.plant FROM scores s, ${lines} AS l`);
  assert.equal(await complete(`SELECT * FROM ${lines} WHERE "<b`, '"<b>Unit price"'),
    `SELECT * FROM ${lines} WHERE "<b>Unit price"`);
  assert.equal(await complete(`SELECT * FROM ${lines} l WHERE l.ord`, "order"),
    `SELECT * FROM ${lines} l WHERE l."order"`);

  await run(page, "CREATE TABLE fresh (n INTEGER)");
  await page.getByRole("link", { name: /fresh/ }).waitFor();
  assert.equal(await complete("DROP TABLE fre", "fresh"), "DROP TABLE fresh");
  await editor(page).fill("");
  await page.keyboard.type("SELECT 1 AS sc");
  await eventually(async () => (await options()).includes("scores"), true);
  await page.keyboard.press("Enter");
  assert.equal((await draft(page)).trimEnd(), "SELECT 1 AS sc");
});

test("a link opens in a draft of its own, and is never run", async (t) => {
  const { server, page } = await openConsole(t);
  const sql = "DELETE FROM scores -- & #+%\n";
  await editor(page).fill(sql);
  await press(page, "Copy link");
  await shows(page, "#toast", "Link copied");
  const other = await openPage(t, browser, await page.evaluate(() => navigator.clipboard.readText()));
  await connected(other);
  assert.equal(await draft(other), sql);
  await shows(other, "#outcome", "not run");
  assert.deepEqual(await server.sql("SELECT COUNT(*) FROM scores"), [[3]]);
  await press(other, "Run");
  await shows(other, "#outcome", "3 rows deleted");
});

test("a draft outlasts Edit in the console, a link, Back, a reload and another window", async (t) => {
  const { server, page } = await openConsole(t, `${SCORES}; CREATE VIEW m WITH METRICS LANGUAGE YAML AS $$
    {version: 1.1, source: scores, dimensions: [{name: who, expr: player}], measures: [{name: n, expr: COUNT(*)}]}
    $$`);
  await editor(page).fill("SELECT 'mine'");
  await page.getByRole("button", { name: "Edit in the console" }).click();
  await eventually(async () => /MEASURE/.test(await draft(page)), true);
  const [, explored] = await draftTitles(page);

  await page.goto(`${server.url}#view=scores&sql=SELECT+2`);
  await eventually(() => draft(page), "SELECT 2");
  await editor(page).fill("SELECT 22");
  await page.getByRole("link", { name: /log/ }).click();
  await shows(page, "#name", "log");
  await page.goBack();
  await shows(page, "#name", "scores");
  assert.equal(await draft(page), "SELECT 22");

  await press(page, "SELECT 'mine'");
  await page.reload();
  await eventually(() => draftTitles(page), ["SELECT 'mine'", explored, "SELECT 22"]);
  assert.equal(await draft(page), "SELECT 'mine'");
  await press(page, `Close the draft ${explored}`);
  await press(page, "Close the draft SELECT 22");
  await press(page, "Reopen closed draft");
  assert.deepEqual(await draftTitles(page), ["SELECT 'mine'", "SELECT 22"]);

  const other = await page.context().newPage();
  await other.goto(server.url);
  await eventually(() => draft(other), "SELECT 22");
  await editor(other).fill("SELECT 'there'");
  await eventually(async () => /there/.test(await stored(page)), true);
  await editor(page).fill("SELECT 'here'");
  await page.reload();
  await eventually(() => draftTitles(page), ["SELECT 'mine'", "SELECT 'there'", "SELECT 'here'"]);
});

test("a secret reaches neither a link nor the browser's storage", async (t) => {
  const server = await startServer(t);
  const secrets = [
    "CREATE USER bo PASSWORD 'hunter2'",
    "ALTER USER bo PASWORD 'hunter2'",
    "CREATE CONNECTION c WITH (type = 's3', access_key_id = 'a', secret_access_key = 'hunter2')",
    "SELECT 'postgres://bo:hunter2@db/shop'",
  ];
  const page = await openPage(t, browser, `${server.url}#${new URLSearchParams({ sql: secrets[0] })}`);
  await connected(page);
  assert.equal(await draft(page), secrets[0]);
  assert.doesNotMatch(await stored(page), /hunter2/);
  for (const sql of secrets) {
    await editor(page).fill("SELECT 1");
    assert.match(await stored(page), /SELECT 1/);
    // The second text is what is left when the words that gave the secret away are deleted.
    for (const text of [sql, "'hunter2'"]) {
      await editor(page).fill(text);
      await shows(page, ".console-unsaved", "may hold a password or a key");
      await press(page, "Copy link");
      assert.doesNotMatch(await stored(page), /hunter2/);
    }
  }
  await shows(page, "#toast", "No link");
});

test("drafts outlast a restart for the same user, and go with a change of user or a logout", async (t) => {
  const bo = { user: "bo", password: "bo's password" };
  const { server, page } = await openConsole(t, SCORES, ADMIN);
  const restart = async (running, login) => {
    await running.stop();
    const next = await startServer(t, { http: server.http, password: ADMIN.password });
    await next.sql(BO);
    await logIn(page, login);
    await connected(page);
    return next;
  };
  await run(page, "SELECT 'of admin'");
  const second = await restart(server, ADMIN);
  assert.equal(await draft(page), "SELECT 'of admin'");
  await shows(page, "#session", "session ended");

  await restart(second, bo);
  await editor(page).press("Control+z");
  assert.equal(await draft(page), "");
  assert.doesNotMatch(await page.content() + await stored(page), /of admin/);

  await editor(page).fill("SELECT 'of bo'");
  assert.match(await stored(page), /of bo/);
  await page.getByRole("button", { name: "Log out" }).click();
  await page.getByRole("form", { name: "Log in" }).waitFor();
  assert.doesNotMatch(await stored(page), /of bo/);
  assert.equal(await draft(page), "");
});

test("admin's drafts are out of sight under View as, and come back until the login ends", async (t) => {
  const { server, page } = await openConsole(t, `${SCORES}; ${BO}`, ADMIN);
  const drafts = ["SELECT 'of admin'", "CREATE USER cy PASSWORD 'hunter2'"];
  const viewAsBo = async () => {
    await page.getByLabel("View as").selectOption("bo");
    await shows(page, "#user", "bo");
  };
  const backToAdmin = async () => {
    await page.getByRole("button", { name: "Back to admin" }).click();
    await shows(page, "#user", "admin");
  };
  await editor(page).fill(drafts[0]);
  await press(page, "New draft");
  await editor(page).fill(drafts[1]);
  await press(page, drafts[0]);

  await viewAsBo();
  await editor(page).press("Control+z");
  assert.deepEqual(await draftTitles(page), ["Empty draft"]);
  assert.doesNotMatch(await stored(page), /hunter2/);
  await editor(page).fill("SELECT 'as bo'");
  await backToAdmin();
  assert.deepEqual([await draftTitles(page), await draft(page)], [drafts, drafts[0]]);

  // A logout deletes the draft that was never stored, too.
  await viewAsBo();
  assert.deepEqual(await draftTitles(page), ["SELECT 'as bo'"]);
  await page.getByRole("button", { name: "Log out" }).click();
  await logIn(page, ADMIN);
  await shows(page, "#user", "admin");
  assert.deepEqual(await draftTitles(page), ["Empty draft"]);

  await editor(page).fill(drafts[0]);
  await viewAsBo();
  await page.reload();
  await backToAdmin();
  assert.deepEqual(await draftTitles(page), [drafts[0]]);

  await viewAsBo();
  await editor(page).fill("SELECT 'as bo'");
  await page.context().request.post(`${server.url}v1/login`, { data: { user: "bo", password: "bo's password" } });
  await eventually(async () => /of admin|as bo/.test(await stored(page)), false);
  assert.deepEqual(await draftTitles(page), ["Empty draft"]);
});
