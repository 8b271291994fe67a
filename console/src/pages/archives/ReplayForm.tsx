import { Button, Card, Group, NumberInput, SegmentedControl, Select, Stack, Text, TextInput } from "@mantine/core";
import { useSetState } from "@mantine/hooks";
import type { FormEvent, ReactNode } from "react";
import { api } from "../../api/client";
import { useT } from "../../language";
import { asOptions } from "../setup/editing/body";
import { Refusal } from "../setup/editing/Flaws";
import { useNames } from "../setup/editing/names";

/** A time without a zone, as the console shows times. */
const LOCAL = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d)?))?$/;

/** What is not a local time is left for the server to read, or to refuse. */
function instantOf(typed: string): string | undefined {
  const [, day, clock = "00:00"] = LOCAL.exec(typed.trim()) ?? [];
  const time = new Date(`${day}T${clock}`);
  // A date would turn 30 February into a day of March.
  return day && time.getDate() === Number(day.slice(8)) ? time.toISOString() : typed.trim() || undefined;
}

export function ReplayForm(): ReactNode {
  const [t, tables, flows] = [useT(), useNames("tables"), useNames("flows")];
  const { data: sinks = [] } = api.useQuery("get", "/api/v1/definitions", { params: { query: { section: "sinks" } } });
  const [form, set] = useSetState({ kind: "table", name: "", from: "", to: "", rate: "" as number | string });
  const start = api.useMutation("post", "/api/v1/replays", { meta: { quiet: true } });
  const isTable = form.kind === "table";
  // An archive follows replays by itself.
  const fillable = sinks.filter(({ body }) => body != null && asOptions(body).type !== "archive");
  const submit = (event: FormEvent): void => {
    event.preventDefault();
    const limits = { from: instantOf(form.from), to: instantOf(form.to), rate: Number(form.rate) || undefined };
    start.mutate({ body: { [form.kind]: form.name, ...limits } }, { onSuccess: () => set({ name: "" }) });
  };
  const time = (key: "from" | "to", label: string, placeholder: string): ReactNode => (
    <TextInput
      label={label}
      placeholder={placeholder}
      w={200}
      value={form[key]}
      onChange={(event) => set({ [key]: event.currentTarget.value })}
    />
  );
  return (
    <Card withBorder component="form" onSubmit={submit}>
      <Stack gap="xs">
        <Group>
          <SegmentedControl
            aria-label={t("Kind", "类型")}
            value={form.kind}
            onChange={(kind) => set({ kind, name: "" })}
            data={[
              { value: "table", label: t("Replay a table", "重放表") },
              { value: "sink", label: t("Backfill a sink", "回填输出") },
            ]}
          />
          <Text size="sm" c="dimmed" flex="1 1 300px">
            {isTable
              ? t(
                  "Rebuilds it by its present rules, beside the live table. Nothing changes until you switch.",
                  "按当前规则在现有表之外重建。切换之前不会有任何改变。",
                )
              : t(
                  "Sends it the past at once, also what it has had already. This cannot be undone.",
                  "立即把历史数据发给它，包括它已收到过的数据，且无法撤销。",
                )}
          </Text>
        </Group>
        <Group gap="xs" align="flex-end">
          <Select
            key={form.kind}
            label={isTable ? t("Table or flow", "表或流计算") : t("Sink", "输出")}
            required
            searchable
            w={220}
            nothingFoundMessage={t("Nothing matches", "没有匹配的内容")}
            data={isTable ? [...new Set([...tables, ...flows])].sort() : fillable.map(({ name }) => name)}
            value={form.name || null}
            onChange={(name) => set({ name: name ?? "" })}
          />
          {time("from", t("From", "开始时间"), t("The beginning", "最早"))}
          {time("to", t("To", "结束时间"), t("Now", "现在"))}
          <NumberInput
            label={t("Rows a second", "每秒行数")}
            placeholder="200000"
            w={140}
            min={1}
            hideControls
            allowDecimal={false}
            allowNegative={false}
            value={form.rate}
            onChange={(rate) => set({ rate })}
          />
          <Button type="submit" disabled={!form.name} loading={start.isPending}>
            {t("Start", "开始")}
          </Button>
        </Group>
        <Text size="xs" c="dimmed">
          {t(
            "A time is local, such as 2026-01-31 10:00, or a duration before now, such as 7d.",
            "时间可写本地时间，如 2026-01-31 10:00，或距今的时长，如 7d。",
          )}
        </Text>
        <Refusal error={start.error} />
      </Stack>
    </Card>
  );
}
