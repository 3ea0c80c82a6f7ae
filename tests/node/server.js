// The real binary, on free loopback ports.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

/** Starts `viewmill serve` or `viewmill demo`, which is stopped when the test ends. `data` is its data folder. */
export async function startServer(test, options = {}) {
  const { command = "serve", http = "127.0.0.1:0", password, data, args = [] } = options;
  const binary = process.env.VIEWMILL_BIN;
  assert.ok(binary, "set VIEWMILL_BIN to the path of the viewmill binary");
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("VIEWMILL_"));
  const env = { ...Object.fromEntries(inherited), ...(password ? { VIEWMILL_ADMIN_PASSWORD: password } : {}) };
  const storage = data ? ["--data-dir", data] : ["--in-memory"];
  const flags = [...storage, "--workers", "2", "--pg", "127.0.0.1:0", "--http", http];
  const child = spawn(binary, [command, ...args, ...flags], { env, stdio: ["ignore", "pipe", "pipe"] });
  let log = "";
  child.stderr.on("data", (part) => (log += part));
  await once(child, "spawn");
  const closed = once(child, "close");
  const stop = async (signal = "SIGKILL") => {
    child.kill(signal);
    await closed;
  };
  test.after(() => stop());

  const [line] = await Promise.race([once(createInterface(child.stdout), "line"), closed]);
  const ready = /^viewmill ready pg=(.+):(\d+) http=(.+)$/.exec(line);
  assert.ok(ready, `the server did not start: ${line}\n${log}`);
  const url = `http://${ready[3]}/`;
  const headers = password ? { authorization: `Basic ${btoa(`admin:${password}`)}` } : {};
  const sql = async (body) => {
    const response = await fetch(`${url}v1/sql`, { method: "POST", body, headers });
    const answer = await response.json();
    assert.ok(response.ok, `${body}\n${JSON.stringify(answer)}`);
    return answer.rows;
  };
  return { pg: { host: ready[1], port: Number(ready[2]) }, http: ready[3], url, sql, stop, pid: child.pid };
}
