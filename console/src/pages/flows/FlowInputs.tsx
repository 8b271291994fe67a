import { Autocomplete, Button, CloseButton, Group, Input, Paper, Stack, Text, Textarea } from "@mantine/core";
import { IconPlus } from "@tabler/icons-react";
import { type ReactNode, use, useState } from "react";
import { api } from "../../api/client";
import { useT } from "../../language";
import { rawTopics } from "../rules/topics";
import { asOptions, asText, changed, type Options } from "../setup/editing/body";
import { Fold } from "../setup/editing/Fold";
import { FormContext, useField } from "../setup/editing/fields";
import { Members } from "../setup/form/Field";
import type { Member } from "../setup/form/shape";

interface CardProps {
  name: string;
  members: Member[];
  input: Options;
  /** Undefined removes it. */
  onChange: (input: Options | undefined) => void;
}

function InputCard({ name, members, input, onChange }: CardProps): ReactNode {
  const [t, field, path] = [useT(), useField(), `inputs.${name}.`];
  const [sample, others] = [field(`${path}sample`), members.filter(({ key }) => key !== "sample")];
  return (
    <Paper withBorder p="sm" role="group" aria-label={t(`Input ${name}`, `输入 ${name}`)}>
      <Stack gap="xs">
        <Group justify="space-between">
          <Text size="sm" fw={600} ff="monospace">
            {name}
          </Text>
          {!sample.readOnly && (
            <CloseButton aria-label={t(`Remove ${name}`, `移除 ${name}`)} onClick={() => onChange(undefined)} />
          )}
        </Group>
        <Textarea
          {...sample}
          label={t("JSON sample", "JSON 样例")}
          description={t("One or more objects. Their keys become columns.", "一个或多个对象，其中的键会成为列。")}
          placeholder={sample.readOnly ? undefined : '{"user": "ann", "amount": 12}'}
          autosize
          minRows={2}
          maxRows={10}
          spellCheck={false}
          styles={{ input: { fontFamily: "var(--mantine-font-family-monospace)" } }}
          value={asText(input.sample)}
          onChange={(event) => onChange(changed(input, { sample: event.currentTarget.value }))}
        />
        <Fold label={t("Topics and column types", "主题与列类型")} reveal={others.some(({ key }) => key in input)}>
          <Members members={others} path={path} value={input} onChange={onChange} />
        </Fold>
      </Stack>
    </Paper>
  );
}

interface Props {
  /** The options of each input. */
  members: Member[];
  inputs: Options;
  onChange: (inputs: Options | undefined) => void;
}

export function FlowInputs({ members, inputs, onChange }: Props): ReactNode {
  const [t, { readOnly }, [typed, setTyped]] = [useT(), use(FormContext), useState("")];
  const { data: status } = api.useQuery("get", "/api/v1/status");
  const [names, added] = [Object.keys(inputs), typed.trim()];
  const set = (name: string, input: Options | undefined): void => {
    const next = changed(inputs, { [name]: input });
    onChange(Object.keys(next).length > 0 ? next : undefined);
  };
  const add = (): void => {
    set(added, {});
    setTyped("");
  };
  if (readOnly && names.length === 0) return null;
  return (
    <Input.Wrapper
      label={t("Inputs", "输入")}
      labelElement="div"
      description={t(
        "A table needs nothing here. To read a topic of JSON by its keys, add its name and paste a sample.",
        "表无需在此设置。要按字段读取 JSON 主题，请添加主题名并粘贴样例。",
      )}
    >
      <Stack gap="xs" mt={4}>
        {names.map((name) => (
          <InputCard
            key={name}
            name={name}
            members={members}
            input={asOptions(inputs[name])}
            onChange={(input) => set(name, input)}
          />
        ))}
        {!readOnly && (
          <Group gap="xs">
            <Autocomplete
              size="xs"
              aria-label={t("Name in the SQL", "SQL 中的名称")}
              placeholder={t("Name in the SQL", "SQL 中的名称")}
              data={rawTopics(status).filter((name) => !names.includes(name))}
              value={typed}
              onChange={setTyped}
            />
            <Button
              size="xs"
              variant="default"
              leftSection={<IconPlus size={12} />}
              disabled={!added || names.includes(added)}
              onClick={add}
            >
              {t("Add an input", "添加输入")}
            </Button>
          </Group>
        )}
      </Stack>
    </Input.Wrapper>
  );
}
