import { Paper, useComputedColorScheme } from "@mantine/core";
import CodeMirror, { EditorView, type Extension } from "@uiw/react-codemirror";
import { type ReactNode, useMemo } from "react";

export interface CodeProps {
  label: string;
  value: string;
  /** Without it, the text is read-only. */
  onChange?: (value: string) => void;
  placeholder?: string;
  maxHeight?: string;
}

export function CodeEditor(props: CodeProps & { language: Extension }): ReactNode {
  const { label, value, onChange, placeholder, maxHeight = "60vh", language } = props;
  const extensions = useMemo(
    () => [language, EditorView.lineWrapping, EditorView.contentAttributes.of({ "aria-label": label })],
    [label, language],
  );
  return (
    <Paper withBorder fz="sm" style={{ overflow: "hidden" }}>
      <CodeMirror
        value={value}
        onChange={onChange}
        placeholder={placeholder}
        readOnly={!onChange}
        extensions={extensions}
        theme={useComputedColorScheme()}
        minHeight="6rem"
        maxHeight={maxHeight}
        indentWithTab={false}
        basicSetup={{ foldGutter: false, highlightActiveLine: false }}
      />
    </Paper>
  );
}
