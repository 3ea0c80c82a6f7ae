// The Export menu of a relation.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { inflateRawSync } from "node:zlib";
import { eventually, launch, openPage, shows } from "./browser.js";
import { startServer } from "./server.js";

const browser = await launch();
after(() => browser.close());

async function openNotes(t) {
  const server = await startServer(t);
  await server.sql(`
    CREATE TABLE notes (id INT PRIMARY KEY, note TEXT);
    INSERT INTO notes VALUES (-1, '=1+1'), (2, '007'), (3, 'a, "b"'), (4, 'x\t=2+2')`);
  const page = await openPage(t, browser, server.url);
  await shows(page, "#table .count", "4 rows");
  return { server, page };
}

async function choose(page, name) {
  await page.getByRole("button", { name: "Export" }).click();
  await page.getByRole("button", { name, exact: true }).click();
}

async function downloaded(page, choice) {
  const [download] = await Promise.all([page.waitForEvent("download"), choose(page, choice)]);
  return { name: download.suggestedFilename(), bytes: await readFile(await download.path()) };
}

/** The text of every file in a ZIP archive, found through the directory at its end. */
function unzipped(zip) {
  const end = zip.lastIndexOf("PK\x05\x06");
  let entry = zip.readUInt32LE(end + 16);
  let text = "";
  for (let left = zip.readUInt16LE(end + 10); left > 0; left--) {
    const header = zip.readUInt32LE(entry + 42);
    const start = header + 30 + zip.readUInt16LE(header + 26) + zip.readUInt16LE(header + 28);
    const stored = zip.subarray(start, start + zip.readUInt32LE(entry + 20));
    text += zip.readUInt16LE(entry + 10) === 0 ? stored : inflateRawSync(stored);
    entry += 46 + zip.readUInt16LE(entry + 28) + zip.readUInt16LE(entry + 30) + zip.readUInt16LE(entry + 32);
  }
  return text;
}

test("neither a download nor a copy holds a formula", async (t) => {
  const { page } = await openNotes(t);
  const lines = (text) => text.trim().replaceAll(`"'=1+1"`, "'=1+1").split(/\r?\n/);
  const csv = await downloaded(page, "Download CSV");
  assert.equal(csv.name, "notes.csv");
  assert.deepEqual(lines(csv.bytes.toString()).slice(0, 4), ["id,note", "-1,'=1+1", "2,007", '3,"a, ""b"""']);

  const workbook = await downloaded(page, "Download .xlsx");
  assert.equal(workbook.name, "notes.xlsx");
  assert.match(unzipped(workbook.bytes), /<t[^>]*>=1\+1<\/t>.*<t[^>]*>007<\/t>/s);
  assert.doesNotMatch(unzipped(workbook.bytes), /<f[ >]/);

  await choose(page, "Copy");
  const copied = async () => lines(await page.evaluate(() => navigator.clipboard.readText()));
  await eventually(copied, ["id\tnote", "-1\t'=1+1", "2\t007", '3\t"a, ""b"""', `4\t"x\t'=2+2"`]);
});

test("an export that the server refuses says why", async (t) => {
  const { server, page } = await openNotes(t);
  await server.sql("INSERT INTO notes VALUES (5, REPEAT('x', 40000))");
  await choose(page, "Download .xlsx");
  await shows(page, "#toast", /Nothing was exported: .*note/);
});
