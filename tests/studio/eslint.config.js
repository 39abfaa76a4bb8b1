// Run from the project's root, with --config.
import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.browser } },
  { files: ["tests/studio/**"], languageOptions: { globals: globals.node } },
];
