// Run from the project's root, with --config.
import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.browser } },
  {
    files: ["tests/studio/**"],
    languageOptions: { globals: globals.node },
    // Playwright reads what a fixture needs from its first parameter's pattern, even an empty one.
    rules: { "no-empty-pattern": ["error", { allowObjectPatternsAsParameters: true }] },
  },
];
