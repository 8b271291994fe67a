import { ActionIcon, Anchor, Group, Stack, Text } from "@mantine/core";
import { IconChevronDown, IconChevronRight } from "@tabler/icons-react";
import { type ReactNode, useState } from "react";
import { api, type Schemas } from "../../api/client";
import { SearchBox } from "../../components/events/SearchBox";
import { Section } from "../../components/events/Section";
import { isInternal } from "../../components/events/status";
import { quoted } from "../../components/sql/words";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";

const SEARCHED_MIN = 15;
const SHOWN_MAX = 200;
const SYSTEM = [
  { name: "_time", type: "datetime" },
  { name: "_host", type: "string" },
  { name: "_op", type: "string" },
  { name: "_seq", type: "long" },
];

function starterOf({ name, columns }: Schemas["Queryable"]): string {
  const names = new Set(["_time", ...columns.map((column) => quoted(column.name))]);
  const list = columns.length > 0 ? [...names].join(", ") : "*";
  return `SELECT ${list}\nFROM ${quoted(name)}\nORDER BY _time DESC\nLIMIT 100`;
}

interface Props {
  /** Is given a statement for a table's newest rows. */
  onChoose: (sql: string) => void;
}

function Entry({ table, onChoose }: Props & { table: Schemas["Queryable"] }): ReactNode {
  const [t, [isOpen, setOpen], { name, columns }] = [useT(), useState(false), table];
  const system = SYSTEM.filter((own) => columns.every((column) => column.name !== own.name));
  const choose = (): void => {
    setOpen(true);
    onChoose(starterOf(table));
  };
  return (
    <div>
      <Group gap={2} wrap="nowrap">
        <ActionIcon
          variant="subtle"
          color="gray"
          size="sm"
          aria-label={t(`Columns of ${name}`, `${name} 的列`)}
          aria-expanded={isOpen}
          onClick={() => setOpen(!isOpen)}
        >
          {isOpen ? <IconChevronDown size={14} /> : <IconChevronRight size={14} />}
        </ActionIcon>
        <Anchor component="button" size="sm" fw={isInternal(name) ? 400 : 600} truncate title={name} onClick={choose}>
          {name}
        </Anchor>
      </Group>
      {isOpen &&
        [...columns, ...system].map((column) => (
          <Group key={column.name} pl={24} gap="xs" justify="space-between" wrap="nowrap" ff="monospace">
            <Text size="xs" truncate title={column.name} c={system.includes(column) ? "dimmed" : undefined}>
              {column.name}
            </Text>
            <Text size="xs" c="dimmed">
              {column.type}
            </Text>
          </Group>
        ))}
    </div>
  );
}

export function TableList({ onChoose }: Props): ReactNode {
  const [t, [search, setSearch]] = [useT(), useState("")];
  const query = api.useQuery("get", "/api/v1/query/tables");
  const found = (query.data ?? [])
    .filter(({ name }) => name.toLowerCase().includes(search.toLowerCase()))
    .toSorted((one, other) => Number(isInternal(one.name)) - Number(isInternal(other.name)));
  const more = found.length - SHOWN_MAX;
  return (
    <Section title={t("Tables", "表")}>
      <Loaded query={query}>
        {(tables) => (
          <Stack gap="xs">
            {tables.length >= SEARCHED_MIN && (
              <Group>
                <SearchBox onSearch={setSearch} />
              </Group>
            )}
            {found.length === 0 && <Empty title={t("No tables", "没有表")} />}
            <Stack gap={4} mah="70vh" style={{ overflowY: "auto" }}>
              {found.slice(0, SHOWN_MAX).map((table) => (
                <Entry key={table.name} table={table} onChoose={onChoose} />
              ))}
            </Stack>
            {more > 0 && (
              <Text size="xs" c="dimmed">
                {t(`${more} more; search to find them.`, `另有 ${more} 张，请用搜索查找。`)}
              </Text>
            )}
          </Stack>
        )}
      </Loaded>
    </Section>
  );
}
