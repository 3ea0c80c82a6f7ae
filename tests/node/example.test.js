// The page in examples/live, served from an origin of its own, as its README says to run it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { connect, createServer as createTcpServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { cells, eventually, launch, shows } from "./browser.js";
import { startServer } from "./server.js";

const EXAMPLE = fileURLToPath(new URL("../../examples/live/", import.meta.url));
const FILES = { "/": ["index.html", "text/html"], "/leaderboard.js": ["leaderboard.js", "text/javascript"] };

const browser = await launch();
const folders = await mkdtemp(join(tmpdir(), "viewmill-example-"));
after(async () => {
  await browser.close();
  await rm(folders, { recursive: true });
});

/** The scores, kept apart from Viewmill, and the leaderboard that they should give. */
class Scores {
  rows = [
    ["darts", "Ana", 180], ["darts", "Bo", 140], ["darts", "Cy", 95], ["bowling", "Cy", 212], ["bowling", "Dee", 187],
  ];

  async add(server, ...rows) {
    this.rows.push(...rows);
    const values = rows.map(([game, player, points]) => `('${game}', '${player}', ${points})`);
    await server.sql(`INSERT INTO scores VALUES ${values.join(", ")}`);
  }

  async remove(server, player) {
    this.rows = this.rows.filter((row) => row[1] !== player);
    await server.sql(`DELETE FROM scores WHERE player = '${player}'`);
  }

  board(game) {
    const rows = this.rows.filter((row) => row[0] === game);
    const players = [...new Set(rows.map((row) => row[1]))].sort();
    const total = (player) => rows.reduce((sum, row) => sum + (row[1] === player ? row[2] : 0), 0);
    const best = players.sort((a, b) => total(b) - total(a)).slice(0, 10);
    return best.map((player, index) => [String(index + 1), player, String(total(player))]);
  }
}

async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return `http://127.0.0.1:${server.address().port}`;
}

/** Serves the example's files, and gives their origin and a function that starts Viewmill on one data folder. */
async function setUp(t) {
  const origin = await listen(t, createServer(async (request, response) => {
    const [name, type] = FILES[new URL(request.url, origin).pathname];
    response.setHeader("content-type", type).end(await readFile(join(EXAMPLE, name)));
  }));
  const data = await mkdtemp(join(folders, "data-"));
  const args = [join(EXAMPLE, "live.sql"), "--allow-origin", origin];
  return { origin, start: (http) => startServer(t, { data, http, args }) };
}

async function openExample(t, origin, server) {
  const page = await browser.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(`${origin}/?${new URLSearchParams({ server })}`);
  return page;
}

async function showsLive(page, board) {
  await eventually(() => cells(page, "table"), board);
  await shows(page, "#status", /^Live$/);
}

test("the example keeps one game's leaderboard live through a stop and a crash of the server", async (t) => {
  const { origin, start } = await setUp(t);
  const scores = new Scores();
  let server = await start();
  const { http } = server;
  const page = await openExample(t, origin, server.url);
  await showsLive(page, scores.board("darts"));
  const crowd = Array.from({ length: 12 }, (_, index) => ["darts", `Player ${index}`, 100 + (index % 5) * 20]);
  await scores.add(server, ...crowd, ["darts", "<b>Eve</b>", 500], ["bowling", "Ana", 999]);
  await showsLive(page, scores.board("darts"));

  for (const [signal, leaver] of [["SIGTERM", "Ana"], ["SIGKILL", "<b>Eve</b>"]]) {
    await server.stop(signal);
    await shows(page, "#status", "Not live");
    // These writes go to a server on another port, so the page can only learn of them by catching up.
    const unseen = await start();
    await scores.remove(unseen, leaver);
    await scores.add(unseen, ["darts", "Cy", 70]);
    await unseen.stop(signal);
    server = await start(http);
    await showsLive(page, scores.board("darts"));
    await scores.add(server, ["darts", "Bo", 33]);
    await showsLive(page, scores.board("darts"));
  }

  await page.getByLabel("Game").selectOption("bowling");
  await scores.add(server, ["darts", "Dee", 1000], ["bowling", "Dee", 50]);
  await showsLive(page, scores.board("bowling"));
});

test("the example resumes after a dropped connection, and subscribes again after a proxy's error", async (t) => {
  const { origin, start } = await setUp(t);
  const scores = new Scores();
  const server = await start();
  const sockets = new Set();
  let mode = "forward";
  let received = "";
  const proxy = await listen(t, createTcpServer((client) => {
    sockets.add(client.on("error", () => {}));
    if (mode === "drop") return client.destroy();
    if (mode === "refuse") {
      const headers = `access-control-allow-origin: ${origin}\r\ncontent-length: 0`;
      return client.once("data", () => client.end(`HTTP/1.1 502 Bad Gateway\r\n${headers}\r\n\r\n`));
    }
    const upstream = connect(Number(new URL(server.url).port), "127.0.0.1");
    sockets.add(upstream.on("error", () => {}).on("data", (part) => (received += part)));
    client.pipe(upstream).pipe(client);
  }));
  const cut = (next) => {
    mode = next;
    for (const socket of sockets) socket.destroy();
  };
  t.after(() => cut("drop"));
  const page = await openExample(t, origin, proxy);
  await showsLive(page, scores.board("darts"));

  cut("drop");
  await shows(page, "#status", "Not live");
  await scores.add(server, ["darts", "Bo", 60]);
  await scores.remove(server, "Cy");
  received = "";
  mode = "forward";
  await showsLive(page, scores.board("darts"));
  assert.match(received, /Bo/);
  assert.doesNotMatch(received, /Ana/, "a row that did not change was sent again");

  const refused = page.waitForResponse((response) => response.status() === 502);
  cut("refuse");
  await refused;
  await scores.remove(server, "Ana");
  mode = "forward";
  await showsLive(page, scores.board("darts"));
});
