// Bundles CodeMirror for the dashboard's console. The result is committed, so that building Viewmill needs no Node.
// Run `npm run bundle-editor` after changing the packages' versions or the list in vendor/codemirror.d.ts.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
export const VENDOR = join(ROOT, "server/dashboard/vendor");
const PACKAGE_FOLDER = /^.*node_modules\/(@[^/]+\/)?[^/]+/;

/** The text of each file that belongs in the vendor folder, by its name. */
export function bundleEditor() {
  const { outputFiles, metafile } = buildSync({
    stdin: { contents: readFileSync(join(VENDOR, "codemirror.d.ts"), "utf8"), resolveDir: ROOT },
    absWorkingDir: ROOT,
    banner: { js: "// CodeMirror 6, made by `npm run bundle-editor`. Its licences are in codemirror.LICENSE." },
    bundle: true,
    format: "esm",
    metafile: true,
    minify: true,
    target: "es2023",
    write: false,
  });
  const folders = Object.keys(metafile.inputs).flatMap((path) => PACKAGE_FOLDER.exec(path)?.[0] ?? []);
  const licences = [...new Set(folders)].sort().map((folder) => {
    const { name, version } = JSON.parse(readFileSync(join(ROOT, folder, "package.json"), "utf8"));
    return `=== ${name} ${version} ===\n\n${readFileSync(join(ROOT, folder, "LICENSE"), "utf8").trim()}\n`;
  });
  return { "codemirror.js": outputFiles[0].text, "codemirror.LICENSE": licences.join("\n") };
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  for (const [name, text] of Object.entries(bundleEditor())) writeFileSync(join(VENDOR, name), text);
}
