import { Button, Group, Input, Select } from "@mantine/core";
import { type ReactNode, useState } from "react";
import { api, type Schemas } from "../../api/client";
import { isInternal } from "../../components/events/status";
import { quoted } from "../../components/sql/words";
import { type Translate, useT } from "../../language";
import type { Options } from "../setup/editing/body";

const STAND_IN = { name: "events", columns: [{ name: "kind", type: "string" }] };

/** Each is written for this table, and its first column of text. */
function examplesOf(t: Translate, { name, columns }: Schemas["Queryable"]): [label: string, flow: Options][] {
  const [table, text] = [quoted(name), quoted(columns.find(({ type }) => type === "string")?.name ?? "_host")];
  const flow = (...lines: string[]): Options => ({ sql: lines.join("\n") });
  return [
    [t("Filter", "过滤"), flow("SELECT *", `FROM ${table}`, `WHERE ${text} ILIKE '%error%'`)],
    [
      t("Count by minute", "按分钟计数"),
      flow(
        `SELECT window_start, ${text}, count(*) AS total`,
        `FROM ${table}`,
        `GROUP BY tumble(_time, INTERVAL '1 minute'), ${text}`,
      ),
    ],
    [
      t("Join streams", "双流关联"),
      flow(
        `SELECT a.${text}, a._time AS earlier, b._time AS later`,
        `FROM ${table} a`,
        `JOIN ${table} b ON a.${text} = b.${text}`,
        "  AND b._time > a._time",
        "  AND b._time <= a._time + INTERVAL '10 seconds'",
      ),
    ],
    [
      t("Sequence", "事件序列"),
      flow(
        "SELECT _host AS host, window_start, window_end",
        `FROM ${table}`,
        "GROUP BY _host, sequence(_time, INTERVAL '5 minutes',",
        `  ${text} = 'started', absent(${text} = 'finished'))`,
      ),
    ],
    [
      t("Lookup", "维表查找"),
      {
        ...flow(`SELECT e.${text}, u.name AS user_name`, `FROM ${table} e`, `LEFT JOIN known u ON e.${text} = u.id`),
        lookups: { known: { from: "shop.users", columns: { id: "string", name: "string" } } },
      },
    ],
  ];
}

export function Examples({ onChoose }: { onChoose: (flow: Options) => void }): ReactNode {
  const [t, [chosen, setChosen]] = [useT(), useState<string | null>(null)];
  const { data = [], isPending } = api.useQuery("get", "/api/v1/query/tables");
  const tables = data.filter(({ name }) => !isInternal(name));
  const typed = tables.find(({ columns }) => columns.length > 0 && columns[0]?.name !== "body");
  const table = tables.find(({ name }) => name === chosen) ?? typed ?? tables[0] ?? STAND_IN;
  return (
    <Input.Wrapper label={t("Start from an example", "从示例开始")} labelElement="div">
      <Group gap={6} mt={4}>
        {tables.length > 0 && (
          <Select
            size="xs"
            w={140}
            aria-label={t("Table of the example", "示例所用的表")}
            searchable
            limit={100}
            allowDeselect={false}
            data={tables.map(({ name }) => name)}
            value={table.name}
            onChange={setChosen}
          />
        )}
        {examplesOf(t, table).map(([label, flow]) => (
          <Button key={label} size="xs" px="xs" variant="default" disabled={isPending} onClick={() => onChoose(flow)}>
            {label}
          </Button>
        ))}
      </Group>
    </Input.Wrapper>
  );
}
