import { javascript } from "@codemirror/lang-javascript";
import { yaml } from "@codemirror/lang-yaml";
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import type { Extension } from "@codemirror/state";
import { Decoration, EditorView, MatchDecorator, ViewPlugin } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { NONCE } from "../shell/theme";
import "./code.css";

export type Language = "template" | "yaml" | "javascript";

const colours = HighlightStyle.define([
  { tag: [tags.propertyName, tags.definition(tags.propertyName)], color: "var(--accent)" },
  { tag: [tags.keyword, tags.bool, tags.null, tags.number], color: "var(--violet)" },
  { tag: tags.string, color: "var(--warn)" },
  { tag: tags.comment, color: "var(--muted)", fontStyle: "italic" },
]);

const placeholders = new MatchDecorator({
  regexp: /\{\{.*?\}\}|\{(?:memory|system)\.[\w.]+\}/g,
  decoration: Decoration.mark({ class: "cm-template" }),
});

const templates = ViewPlugin.define(
  (view) => ({
    marks: placeholders.createDeco(view),
    update(update) {
      this.marks = placeholders.updateDeco(update, this.marks);
    },
  }),
  { decorations: (plugin) => plugin.marks },
);

/** What every code view has, whether it is a field, the YAML view or one side of a diff. */
export function setup(language: Language, label: string): Extension {
  return [
    { template: templates, yaml: [yaml(), templates], javascript: javascript() }[language],
    syntaxHighlighting(colours),
    EditorView.cspNonce.of(NONCE),
    EditorView.contentAttributes.of({ "aria-label": label, tabindex: "0" }),
    EditorView.lineWrapping,
  ];
}
