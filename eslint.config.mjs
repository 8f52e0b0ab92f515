// The HTML report joins its scripts into one, so they share their top-level names. ESLint therefore sees each
// script after all the others. A name is undefined only if no script declares it, and unused only if none uses it.

import { readdirSync, readFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";

import js from "@eslint/js";

// ESLint's whole list has `name`, `top`, `length` and the like, which would hide mistakes.
const BROWSER_GLOBALS = ["devicePixelRatio", "document", "getComputedStyle", "matchMedia", "ResizeObserver", "window"];

function otherScripts(path) {
  const names = readdirSync(dirname(path)).filter((name) => name.endsWith(".js") && name !== basename(path));
  return names.map((name) => `${readFileSync(join(dirname(path), name), "utf8")}\n`).join("");
}

const withOtherScripts = {
  meta: { name: "with-other-scripts" },
  preprocess: (text, path) => [otherScripts(path) + text],
  postprocess([messages], path) {
    const linesBefore = otherScripts(path).split("\n").length - 1;
    return messages.flatMap((message) => {
      if (message.line > linesBefore) {
        return { ...message, line: message.line - linesBefore, endLine: message.endLine && message.endLine - linesBefore };
      }
      // Another script's problems are reported for that script. But a syntax error there stops the check of this one.
      return message.fatal ? { ...message, line: 1, column: 1, message: `In another script: ${message.message}` } : [];
    });
  },
};

export default [
  {
    ...js.configs.recommended,
    files: ["src/opscope/formats/html/*.js"],
    processor: withOtherScripts,
    languageOptions: {
      sourceType: "script",
      parserOptions: { ecmaFeatures: { impliedStrict: true } },
      globals: Object.fromEntries(BROWSER_GLOBALS.map((name) => [name, "readonly"])),
    },
  },
];
