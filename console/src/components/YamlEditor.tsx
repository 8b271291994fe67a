import { yaml } from "@codemirror/lang-yaml";
import type { ReactNode } from "react";
import { CodeEditor, type CodeProps } from "./CodeEditor";

const YAML = yaml();

export function YamlEditor(props: CodeProps): ReactNode {
  return <CodeEditor {...props} language={YAML} />;
}
