import { Input, Stack } from "@mantine/core";
import { type ReactNode, useState } from "react";
import { api } from "../../api/client";
import { SqlEditor } from "../../components/sql/SqlEditor";
import { Loaded } from "../../components/states";
import { useT } from "../../language";
import { asOptions, asText, changed, type Options } from "../setup/editing/body";
import { useField } from "../setup/editing/fields";
import { Unshown } from "../setup/editing/Unshown";
import { Members } from "../setup/form/Field";
import { type Schema, variantsOf } from "../setup/form/shape";
import { Examples } from "./Examples";
import { FlowInputs } from "./FlowInputs";

interface Props {
  flow: Options;
  isNew: boolean;
  onChange: (flow: Options) => void;
  onRun: () => void;
}

export function FlowForm({ flow, isNew, onChange, onRun }: Props): ReactNode {
  const [t, { error, readOnly }] = [useT(), useField()("sql")];
  const schema = api.useQuery("get", "/api/v1/schema", {}, { staleTime: Number.POSITIVE_INFINITY });
  // The options have state of their own, and start again with each example.
  const [examples, setExamples] = useState(0);
  const change = (changes: Options): void => onChange(changed(flow, changes));
  const take = (example: Options): void => {
    change({ lookups: undefined, ...example });
    setExamples(examples + 1);
  };
  const options = (root: unknown): ReactNode => {
    const members = variantsOf(root as Schema, "flows")[0]?.members ?? [];
    const inputs = members.find(({ key }) => key === "inputs")?.shape;
    return (
      <>
        <FlowInputs
          members={(inputs?.kind === "yaml" && inputs.each) || []}
          inputs={asOptions(flow.inputs)}
          onChange={(next) => change({ inputs: next })}
        />
        <Members
          key={examples}
          members={members.filter(({ key }) => key !== "sql" && key !== "inputs")}
          path=""
          value={flow}
          onChange={onChange}
        />
        <Unshown options={flow} shown={members.map(({ key }) => key)} />
      </>
    );
  };
  return (
    <>
      {isNew && !readOnly && <Examples onChoose={take} />}
      <Input.Wrapper
        label="SQL"
        labelElement="div"
        description={!readOnly && t("One SELECT. Ctrl+Enter previews it.", "一条 SELECT。按 Ctrl+Enter 预览。")}
        required
        error={error}
      >
        <Stack my={4}>
          <SqlEditor
            label="SQL"
            placeholder="SELECT …"
            value={asText(flow.sql)}
            onChange={readOnly ? undefined : (sql) => change({ sql })}
            onRun={onRun}
          />
        </Stack>
      </Input.Wrapper>
      <Loaded query={schema}>{options}</Loaded>
    </>
  );
}
