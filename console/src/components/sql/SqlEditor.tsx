import { Decoration, keymap, MatchDecorator, Prec, ViewPlugin, type ViewUpdate } from "@uiw/react-codemirror";
import type { KeyboardEvent, ReactNode } from "react";
import { CodeEditor, type CodeProps } from "../CodeEditor";
import classes from "./sql.module.css";
import { KEYWORDS } from "./words";

const words = new MatchDecorator({
  regexp: new RegExp(`(--.*)|('[^']*')|("[^"]*")|\\b(?:${KEYWORDS.join("|")})\\b`, "gi"),
  decoration: ([, comment, text, name]) =>
    name ? null : Decoration.mark({ class: comment ? classes.comment : text ? classes.text : classes.keyword }),
});

const SQL = [
  ViewPlugin.define(
    (view) => ({
      marks: words.createDeco(view),
      update(update: ViewUpdate) {
        this.marks = words.updateDeco(update, this.marks);
      },
    }),
    { decorations: ({ marks }) => marks },
  ),
  // The editor would insert a line.
  Prec.highest(keymap.of(["Ctrl-Enter", "Meta-Enter"].map((key) => ({ key, run: () => true })))),
];

/** Ctrl+Enter and Cmd+Enter call `onRun`. */
export function SqlEditor({ onRun, ...props }: CodeProps & { onRun: () => void }): ReactNode {
  const hear = ({ key, ctrlKey, metaKey }: KeyboardEvent): void => {
    if (key === "Enter" && (ctrlKey || metaKey)) onRun();
  };
  return (
    <div onKeyDownCapture={hear}>
      <CodeEditor maxHeight="40vh" {...props} language={SQL} />
    </div>
  );
}
