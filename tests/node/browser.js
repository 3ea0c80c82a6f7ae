// Chromium on the dashboard. Every page is also checked for script errors, breaches of the content
// security policy and requests to anywhere but its own server.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { chromium } from "playwright-core";

/** Only ends a test that would hang. */
const PATIENCE_MS = Number(process.env.VIEWMILL_TEST_PATIENCE_MS ?? 120_000);
const FLAGS = [
  "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
  "--disable-sync",
];

export function launch() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const executablePath = names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  assert.ok(executablePath, "install Chromium, and put it on PATH");
  return chromium.launch({ executablePath, args: FLAGS });
}

/** Opens the page in a browser profile of its own. With `login`, a user and a password, it fills the form in. */
export async function openPage(test, browser, url, { login, ...options } = {}) {
  const permissions = ["clipboard-read", "clipboard-write"];
  const context = await browser.newContext({ viewport: { width: 1400, height: 900 }, permissions, ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const faults = [];
  context.on("weberror", (fault) => faults.push(fault.error().stack));
  context.on("console", (message) => {
    if (message.text().includes("Content Security Policy")) faults.push(message.text());
  });
  context.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(url).origin) faults.push(`a request to ${request.url()}`);
  });
  test.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  const page = await context.newPage();
  await page.goto(url);
  if (login) await logIn(page, login);
  return page;
}

export async function logIn(page, { user, password }) {
  const form = page.getByRole("form", { name: "Log in" });
  await form.getByLabel("User").fill(user);
  await form.getByLabel("Password").fill(password);
  await form.getByRole("button", { name: "Log in" }).click();
}

/** Waits for `read` to give `expected`. */
export async function eventually(read, expected) {
  const deadline = Date.now() + PATIENCE_MS;
  let actual = await read();
  while (!isDeepStrictEqual(actual, expected) && Date.now() < deadline) {
    await pause(50);
    actual = await read();
  }
  assert.deepEqual(actual, expected);
}

/** The text of a table's cells. A ranked list is an array of `"rank text"`. */
export function cells(page, parent = "#table") {
  // A locator would find the rows and read them in two steps, between which they can change places.
  return page.evaluate((selector) => {
    const entry = (item) => Array.from(item.children, (part) => part.textContent).join(" ");
    const entries = (each) => Array.from(each.querySelectorAll("li:not(.gone)"), entry);
    const cell = (each) => (each.querySelector("ol") ? entries(each) : each.textContent);
    return Array.from(document.querySelectorAll(selector), (line) => Array.from(line.cells, cell));
  }, `${parent} tbody tr`);
}

/** Waits for an element to be visible and to say `text`. */
export async function shows(page, selector, text) {
  await page.locator(selector).filter({ hasText: text }).waitFor();
}

export async function runInConsole(page, sql) {
  await page.getByRole("textbox", { name: "SQL console" }).fill(sql);
  await page.keyboard.press("Control+Enter");
}
