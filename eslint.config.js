import js from "@eslint/js";
import globals from "globals";

const MARKUP = "it would read a value or a name as markup; use dom.js";
const MARKUP_PROPERTIES = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  { ignores: ["**/target/", "**/vendor/", "**/.venv/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": ["error", { destructuring: "all" }] } },
  {
    files: ["server/dashboard/*.js", "examples/live/*.js"],
    languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } },
    rules: {
      "no-restricted-properties": ["error", ...MARKUP_PROPERTIES.map((property) => ({ property, message: MARKUP }))],
    },
  },
  { files: ["scripts/*.js"], languageOptions: { globals: globals.node } },
  // The tests hand functions to the page, where they run.
  { files: ["tests/node/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
