// Keeps one game's leaderboard live. After a dropped connection, the browser reconnects by itself and sends the last
// epoch that it saw. The server then sends the changes since, or a `reset` with the current rows if it cannot.

const SERVER = new URLSearchParams(location.search).get("server") ?? "http://127.0.0.1:8642";
const QUERY = "SELECT player, total FROM leaders WHERE game = $1";
const RETRY_MS = 2000;

const game = /** @type {HTMLSelectElement} */ (document.getElementById("game"));
const statusLine = /** @type {HTMLElement} */ (document.getElementById("status"));
const table = /** @type {HTMLTableSectionElement} */ (document.getElementById("leaders"));

/** Each player's total. @type {Map<string, number>} */
const totals = new Map();
/** @type {EventSource | undefined} */
let source;
let retryTimer = 0;

function subscribe() {
  clearTimeout(retryTimer);
  source?.close();
  const address = new URL("/v1/changes", SERVER);
  address.searchParams.set("sql", QUERY);
  address.searchParams.set("parameters", JSON.stringify([game.value]));
  source = new EventSource(address);
  // A new subscription begins with all of the current rows.
  totals.clear();
  draw();
  showStatus("Connecting…");

  source.addEventListener("open", () => showStatus("Live"));
  source.addEventListener("message", ({ data }) => apply(data));
  source.addEventListener("reset", ({ data }) => {
    totals.clear();
    apply(data);
  });
  source.addEventListener("error", (event) => {
    // The server's own errors have data. A lost connection has none.
    const reason = event instanceof MessageEvent ? JSON.parse(event.data).error.message : "reconnecting…";
    showStatus(`Not live: ${reason}`);
    // The browser gives up after an answer that is not a stream, such as a proxy's 502.
    if (source?.readyState === EventSource.CLOSED) retryTimer = setTimeout(subscribe, RETRY_MS);
  });
}

/** @param {string} data One epoch's changes. */
function apply(data) {
  /** @type {{player: string, total: number, _diff: number}[]} */
  const changes = JSON.parse(data).changes;
  // An update is the removal of the old row and the addition of the new one, in either order.
  for (const { player, _diff: diff } of changes) {
    if (diff < 0) totals.delete(player);
  }
  for (const { player, total, _diff: diff } of changes) {
    if (diff > 0) totals.set(player, total);
  }
  draw();
}

function draw() {
  const ranked = [...totals].sort(([playerA, a], [playerB, b]) => b - a || (playerA < playerB ? -1 : 1));
  table.replaceChildren();
  for (const [index, [player, total]] of ranked.entries()) {
    const row = table.insertRow();
    for (const value of [index + 1, player, total]) row.insertCell().textContent = String(value);
  }
}

/** @param {string} text */
function showStatus(text) {
  statusLine.textContent = text;
  document.body.classList.toggle("live", text === "Live");
}

game.addEventListener("change", subscribe);
subscribe();
