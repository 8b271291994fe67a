import { yaml } from "@codemirror/lang-yaml";
import { Paper, useComputedColorScheme } from "@mantine/core";
import CodeMirror, { EditorView } from "@uiw/react-codemirror";
import { type ReactNode, useMemo } from "react";

interface Props {
  label: string;
  value: string;
  /** Without it, the text is read-only. */
  onChange?: (value: string) => void;
  placeholder?: string;
  maxHeight?: string;
}

export function YamlEditor({ label, value, onChange, placeholder, maxHeight = "60vh" }: Props): ReactNode {
  const extensions = useMemo(
    () => [yaml(), EditorView.lineWrapping, EditorView.contentAttributes.of({ "aria-label": label })],
    [label],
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
