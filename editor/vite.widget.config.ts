import { defineConfig } from "vite";

// The chat widget is one classic script, which the server serves with a channel's settings in it.
export default defineConfig({
  build: {
    outDir: "../src/headrace/server/static",
    emptyOutDir: false,
    // It runs in customers' browsers, which are older than those of staff.
    target: ["chrome111", "firefox113", "safari16.4"],
    license: { fileName: "widget-licenses.md" },
    lib: { entry: "src/widget/main.tsx", formats: ["iife"], name: "widget", fileName: () => "widget.js" },
  },
});
