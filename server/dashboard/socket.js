// The window's one connection, which carries the server's status, every watched query and the
// console's session. It reconnects by itself and asks for its watches again. A run is never sent
// twice, because it may have taken effect.

import { HOME, parseWithRows, Refusal, request } from "./api.js";

/**
 * @import { ErrorFields, Identity, Query, Result, Status } from "./api.js"
 * @typedef {Query | {operators: string}} WatchRequest
 * @typedef {{result: (result: Result) => void, failed: (error: Error) => void}} WatchListener
 * @typedef {"idle" | "open" | "failed"} Transaction
 * @typedef {{transaction: Transaction, error: ErrorFields | null, skipped: number}} Done
 *
 * @typedef {object} Statement What one statement of a run did.
 * @property {number} index
 * @property {string} text
 * @property {string} tag
 * @property {number} seconds
 * @property {string[]} warnings
 * @property {Transaction} transaction
 * @property {Result | null} result
 * @property {string | null} download The route that has the whole result.
 *
 * @typedef {object} Events What each event's listeners are given.
 * @property {Identity} opened
 * @property {Status} status
 * @property {"access" | "login"} cleared Rows that were read before it must leave the page.
 * @property {Error} closed It is a `Refusal` if the server said why.
 * @property {null} unauthenticated There is no login, and the socket waits for `connect` to be called.
 *
 * @typedef {object} Run
 * @property {(statement: Statement) => void} onStatement
 * @property {(done: Done) => void} resolve
 * @property {(error: Error) => void} reject
 */

const RETRY_MS = 1000;
/** The server sends its status each second, so a connection that is silent for this long is dead. */
const MAX_SILENT_SECONDS = 10;

/** @type {WebSocket | null} */
let socket = null;
let isOpen = false;
/** Who the rows on the page were read for. @type {Identity | null} */
let identity = null;
let lastId = 0;
/** Counts the attempts to connect, so that one which a later one overtook can give up. */
let attempts = 0;
let retryTimer = 0;
let silentSeconds = 0;
/** @type {Map<number, {request: WatchRequest, listener: WatchListener}>} */
const watches = new Map();
/** @type {Map<number, Run>} */
const runs = new Map();
const events = new EventTarget();

/**
 * @template {keyof Events} Name
 * @param {Name} name
 * @param {(detail: Events[Name]) => void} listener
 */
export function on(name, listener) {
  events.addEventListener(name, (event) => listener(/** @type {CustomEvent} */ (event).detail));
}

/** @template {keyof Events} Name @param {Name} name @param {Events[Name]} detail */
function emit(name, detail) {
  events.dispatchEvent(new CustomEvent(name, { detail }));
}

/** @param {object} message */
function send(message) {
  if (isOpen) socket?.send(JSON.stringify(message));
}

/**
 * Follows a query until it is stopped. Either callback may follow the other, and none is called before this returns.
 * @param {WatchRequest} request
 * @param {WatchListener} listener
 */
export function watch(request, listener) {
  const id = ++lastId;
  watches.set(id, { request, listener });
  if (!document.hidden) send({ id, watch: request });
  return {
    stop() {
      if (watches.delete(id)) send({ id, stop: true });
    },
  };
}

/**
 * Runs a script in the window's session. If `done` is rejected, what the script did is unknown.
 * @param {string} sql
 * @param {(statement: Statement) => void} onStatement
 * @returns {{done: Promise<Done>, cancel: () => void}}
 */
export function run(sql, onStatement) {
  const id = ++lastId;
  const done = new Promise((resolve, reject) => {
    if (isOpen) {
      runs.set(id, { onStatement, resolve, reject });
      send({ id, run: { sql } });
    } else {
      const error = { message: "The page is not connected, so nothing was run.", code: "08003" };
      resolve({ transaction: "idle", error, skipped: 0 });
    }
  });
  return { done, cancel: () => send({ id, cancel: true }) };
}

/** Connects with the browser's present login, in place of any connection that there is. */
export async function connect() {
  hangUp();
  failWatches(new Error("the page is connecting"));
  const attempt = ++attempts;
  // A refused WebSocket handshake gives no reason, so a plain request goes first.
  const signal = AbortSignal.timeout(MAX_SILENT_SECONDS * 1000);
  const answer = await request("v1/login", { signal }).catch((error) => error);
  if (attempt !== attempts) return;
  if (answer instanceof Refusal && answer.httpStatus === 401) {
    // A restart of the server ends every login, and the same user may be back for their drafts.
    emit("cleared", "access");
    emit("unauthenticated", null);
  } else if (answer instanceof Error) {
    lose(answer);
  } else {
    socket = new WebSocket(new URL("v1/window", HOME.replace(/^http/, "ws")));
    socket.onmessage = ({ data }) => receive(data);
    socket.onclose = () => lose(new Error("the connection was lost"));
    silentSeconds = 0;
  }
}

function hangUp() {
  clearTimeout(retryTimer);
  if (socket) {
    socket.onmessage = socket.onclose = null;
    socket.close();
  }
  socket = null;
  isOpen = false;
  for (const { reject } of runs.values()) reject(new Error("the connection was lost"));
  runs.clear();
}

/** @param {Error} error */
function lose(error) {
  hangUp();
  retryTimer = setTimeout(connect, RETRY_MS);
  emit("closed", error);
  failWatches(new Error("the connection was lost"));
}

/** @param {Error} error */
function failWatches(error) {
  for (const { listener } of [...watches.values()]) listener.failed(error);
}

function sendWatches() {
  for (const [id, { request }] of watches) send({ id, watch: request });
}

// The server is spared the queries of a window that nobody can see.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) return sendWatches();
  for (const id of watches.keys()) send({ id, stop: true });
  failWatches(new Error("the window is hidden"));
});

// Ticks are counted rather than time, so that a pause of the page itself does not cost the console its session.
setInterval(() => {
  silentSeconds++;
  if (socket && silentSeconds > MAX_SILENT_SECONDS) lose(new Error("the server has gone silent"));
}, 1000);

/** Clears the page of everything that belongs to the login it had. */
export function forgetLogin() {
  if (!identity) return;
  identity = null;
  emit("cleared", "login");
}

/** @param {Identity} hello */
function open(hello) {
  // The login may have changed while there was no connection to hear of it.
  if (hello.user !== identity?.user || hello.viewer !== identity.viewer) forgetLogin();
  identity = hello;
  isOpen = true;
  if (!document.hidden) sendWatches();
  emit("opened", hello);
}

/** @param {string} text */
function receive(text) {
  silentSeconds = 0;
  // The status is long and has no rows, so the browser's faster parser can have it.
  const message = text.startsWith('{"status":') ? JSON.parse(text) : parseWithRows(text);
  if (message.hello) {
    open(message.hello);
  } else if (message.status) {
    emit("status", message.status);
  } else if (message.cleared === "login") {
    forgetLogin();
    connect();
  } else if (message.cleared) {
    emit("cleared", message.cleared);
  } else if (message.statement) {
    runs.get(message.id)?.onStatement(message.statement);
  } else if (message.done) {
    runs.get(message.id)?.resolve(message.done);
    runs.delete(message.id);
  } else if (message.result) {
    watches.get(message.id)?.listener.result(message.result);
  } else if (message.error) {
    watches.get(message.id)?.listener.failed(new Refusal(message.error));
  }
}
