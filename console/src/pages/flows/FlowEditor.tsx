import { Stack } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { useMay } from "../../api/session";
import { pathTo } from "../../components/events/links";
import { previewFlow, UNNAMED } from "../../components/sql/answer";
import { useT } from "../../language";
import { asOptions, type Options } from "../setup/editing/body";
import { Editor } from "../setup/editing/Editor";
import { FlowCard } from "./FlowCard";
import { FlowForm } from "./FlowForm";
import { PreviewCard } from "./PreviewCard";

export function FlowEditor({ name }: { name: string | undefined }): ReactNode {
  const [t, mayEdit] = [useT(), useMay("editor")];
  const preview = useMutation({
    mutationFn: (flow: { name: string; body: Options }) => previewFlow(flow.name || UNNAMED, flow.body),
    meta: { quiet: true },
  });
  const run = (body: unknown, name: string): void => {
    if (mayEdit && !preview.isPending) preview.mutate({ name, body: asOptions(body) });
  };
  return (
    <Editor
      section="flows"
      name={name}
      blank={{}}
      maker="editor"
      newTitle={t("New flow", "新建流计算")}
      listTitle={t("Flows", "流计算")}
      listPath="/flows"
      pathOf={(own) => pathTo("/flows", own)}
      form={(body, setBody, typed) => (
        <FlowForm flow={asOptions(body)} isNew={name === undefined} onChange={setBody} onRun={() => run(body, typed)} />
      )}
      aside={(body, definition, typed) => (
        <Stack>
          {definition?.body != null && <FlowCard flow={definition} />}
          {mayEdit && (
            <PreviewCard
              preview={preview}
              isStale={JSON.stringify(body) !== JSON.stringify(preview.variables?.body)}
              onRun={() => run(body, typed)}
            />
          )}
        </Stack>
      )}
    />
  );
}
