// Node's `pg` driver, with no adapter.

import assert from "node:assert/strict";
import { test } from "node:test";
import pg from "pg";
import { startServer } from "./server.js";

const BANK = `
  CREATE TABLE accounts (id INTEGER PRIMARY KEY, owner TEXT NOT NULL, balance INTEGER);
  CREATE MATERIALIZED VIEW owners AS SELECT owner, MAX(balance) AS most, ARRAY_AGG(id ORDER BY balance DESC LIMIT 2) AS best FROM accounts GROUP BY owner;
  INSERT INTO accounts VALUES (1, 'ana', 100), (2, 'ana', 50), (3, 'ana', 10)`;

async function connect(t, server, options = {}) {
  const client = new pg.Client({ ...server.pg, user: "admin", database: "viewmill", ssl: false, ...options });
  // The server is killed when the test ends, which the driver reports as an event.
  client.on("error", () => {});
  t.after(() => client.end());
  await client.connect();
  return client;
}

async function openBank(t) {
  const server = await startServer(t);
  await server.sql(BANK);
  return [await connect(t, server), await connect(t, server)];
}

const rows = async (client, text, values) => (await client.query({ text, values, rowMode: "array" })).rows;
const most = async (client) => (await rows(client, "SELECT most FROM owners WHERE owner = 'ana'"))[0][0];

test("parameters are values, and a write shows in a view at once", async (t) => {
  const [client] = await openBank(t);
  const owner = "o'brien\\ $1; DROP TABLE accounts; -- 🙂";
  const inserted = await client.query("INSERT INTO accounts VALUES ($1, $2, $3), ($4, $2, $5)", [4, owner, 7, 5, null]);
  assert.deepEqual([inserted.command, inserted.rowCount], ["INSERT", 2]);
  assert.deepEqual((await client.query("SELECT * FROM owners WHERE owner = $1", [owner])).rows, [{ owner, most: 7, best: [4, 5] }]);
  assert.deepEqual(await rows(client, "SELECT id FROM accounts WHERE balance > $1 ORDER BY id LIMIT $2", [8, 2]), [[1], [2]]);
});

test("a named statement sees each write", async (t) => {
  const [client, other] = await openBank(t);
  const read = async (owner) => (await client.query({ name: "most", text: "SELECT most FROM owners WHERE owner = $1", values: [owner] })).rows;
  for (const balance of [200, 300, 400]) {
    assert.equal((await other.query({ name: "set", text: "UPDATE accounts SET balance = $1 WHERE id = $2", values: [balance, 3] })).rowCount, 1);
    assert.deepEqual(await read("ana"), [{ most: balance }]);
  }
  assert.deepEqual(await read("nobody"), []);
});

test("values of each type come back as they went in", async (t) => {
  const client = await connect(t, await startServer(t));
  const cases = [
    ["BOOLEAN", true],
    ["SMALLINT", -32768],
    ["INTEGER", 2147483647],
    ["BIGINT", "9223372036854775807"],
    ["REAL", 1.5],
    ["DOUBLE PRECISION", 0.1],
    ["DOUBLE PRECISION", -Infinity],
    ["DECIMAL(30,10)", "12345678901234567890.1234567890"],
    ["TEXT", "naïve\n\t🙂"],
    ["BYTEA", Buffer.from([0, 255, 92, 39])],
    ["DATE", new Date(2024, 1, 29)],
    ["TIME", "23:59:58.5"],
    ["TIMESTAMP", new Date(2024, 1, 29, 12, 30, 15, 250)],
    ["TIMESTAMPTZ", new Date("1969-07-20T20:17:40.123Z")],
    ["INTEGER[]", [1, null, -3]],
    ["INTEGER[]", []],
    ["TEXT[]", ["a,b", '"{}"', "back\\slash", "NULL", null, "", " "]],
  ];
  await client.query(`CREATE TABLE t (id INTEGER, ${cases.map(([type], index) => `c${index} ${type}`).join(", ")})`);
  const insert = `INSERT INTO t VALUES ($1, ${cases.map((_, index) => `$${index + 2}`).join(", ")})`;
  const written = [[1, ...cases.map(([, value]) => value)], [2, ...cases.map(() => null)]];
  for (const row of written) await client.query(insert, row);
  assert.deepEqual(await rows(client, "SELECT * FROM t ORDER BY id"), written);
  const [[interval]] = await rows(client, "SELECT INTERVAL '1 day 02:03:04'");
  assert.deepEqual({ ...interval }, { days: 1, hours: 2, minutes: 3, seconds: 4 });
});

test("an array is a parameter of ANY, and structs arrive as objects", async (t) => {
  const [client] = await openBank(t);
  const sql = "SELECT ARRAY_AGG(STRUCT(id, balance) ORDER BY id) FROM accounts WHERE id = ANY($1)";
  assert.deepEqual(await rows(client, sql, [[1, 3, 9]]), [[[{ id: 1, balance: 100 }, { id: 3, balance: 10 }]]]);
});

test("a transaction sees its own writes, and others see them once it commits", async (t) => {
  const [client, other] = await openBank(t);
  for (const [end, expected] of [["ROLLBACK", 100], ["COMMIT", 500]]) {
    await client.query("BEGIN");
    await client.query("UPDATE accounts SET balance = $1 WHERE id = $2", [500, 2]);
    assert.deepEqual(await rows(client, "SELECT balance FROM accounts WHERE id = 2"), [[500]]);
    assert.equal(await most(other), 100);
    await client.query(end);
    assert.equal(await most(other), expected);
  }
});

test("an error fails its transaction, whose COMMIT then rolls back", async (t) => {
  const [client] = await openBank(t);
  await client.query("BEGIN");
  await client.query("UPDATE accounts SET balance = 999");
  await assert.rejects(client.query("INSERT INTO accounts VALUES ($1, $2, $3)", [1, "bo", 0]), { code: "23505" });
  await assert.rejects(client.query("SELECT 1"), { code: "25P02" });
  assert.equal((await client.query("COMMIT")).command, "ROLLBACK");
  assert.equal(await most(client), 100);
});

test("errors have PostgreSQL's codes, and leave the connection usable", async (t) => {
  const [client] = await openBank(t);
  await assert.rejects(client.query("SELECT * FROM missing"), { code: "42P01", severity: "ERROR", message: /missing/ });
  await assert.rejects(client.query("SELECT nope FROM accounts"), { code: "42703", position: "8" });
  await assert.rejects(client.query("SELEC 1"), { code: "42601" });
  await assert.rejects(client.query("SELECT 1 / $1::INTEGER", [0]), { code: "22012" });
  await assert.rejects(client.query("INSERT INTO accounts VALUES ($1, $2, $3)", [9, null, 0]), { code: "23502" });
  await assert.rejects(client.query("SELECT * FROM accounts WHERE id = $1", ["seven"]), { code: "22P02" });
  assert.equal(await most(client), 100);
});

test("SUBSCRIBE through a cursor gives the rows, then each change", async (t) => {
  const [client, other] = await openBank(t);
  await client.query("BEGIN");
  await client.query("DECLARE c CURSOR FOR SUBSCRIBE owners");
  const first = await client.query("FETCH ALL c");
  assert.deepEqual(first.fields.map(({ name }) => name), ["_epoch", "_diff", "owner", "most", "best"]);
  const change = ({ _diff, most, best }) => [_diff, most, best];
  assert.deepEqual(first.rows.map(change), [["1", 100, [1, 2]]]);

  const waiting = client.query("FETCH 10 FROM c");
  await other.query("DELETE FROM accounts WHERE id = 1");
  const next = (await waiting).rows;
  assert.deepEqual(next.map(change), [["-1", 100, [1, 2]], ["1", 50, [2, 3]]]);
  assert.equal(next[0]._epoch, next[1]._epoch);
  assert.ok(BigInt(next[0]._epoch) > BigInt(first.rows[0]._epoch));
  await client.query("CLOSE c");
  await assert.rejects(client.query("FETCH c"), { code: "34000" });
});

test("a server with a password takes only that password", async (t) => {
  const server = await startServer(t, { password: "open sesame" });
  await assert.rejects(connect(t, server, { password: "wrong" }), { code: "28P01" });
  assert.deepEqual(await rows(await connect(t, server, { password: "open sesame" }), "SELECT 'in'"), [["in"]]);
});
