import { Anchor, Badge, Button, Group, Stack, Table } from "@mantine/core";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { useMay } from "../../api/session";
import { pathTo } from "../../components/events/links";
import { SearchBox } from "../../components/events/SearchBox";
import { useFormat } from "../../components/format";
import { SnapshotBar } from "../../components/SnapshotBar";
import { Empty } from "../../components/states";
import { Troubles } from "../../components/Troubles";
import { useT } from "../../language";
import { Listing } from "../setup/editing/Listing";

type Captured = Schemas["CapturedTable"];

const PAGE_SIZE = 25;

interface Props {
  tables: Captured[];
  onSnapshot: (table: string) => void;
  onCancel: (table: string) => void;
}

function urgency({ stopped, snapshots }: Captured): number {
  if (stopped || snapshots.some(({ failing }) => failing)) return 3;
  return snapshots.some(({ rows }) => rows > 0) ? 2 : Math.min(1, snapshots.length);
}

/** Those that are stopped or being loaded come first. */
export function CapturedTables({ tables, onSnapshot, onCancel }: Props): ReactNode {
  const [t, format, mayEdit, [search, setSearch]] = [useT(), useFormat(), useMay("editor"), useState("")];
  const found = tables
    .filter(({ name }) => name.toLowerCase().includes(search.toLowerCase()))
    .sort((a, b) => urgency(b) - urgency(a));
  const heads = [
    t(`Table (${found.length})`, `表（${found.length}）`),
    t("Version", "版本"),
    t("Parts", "分表数"),
    t("Rows", "行数"),
    t("State", "状态"),
    "",
  ];
  const row = ({ name, version, parts, rows, stopped, snapshots }: Captured): ReactNode => {
    const isLoading = snapshots.length > 0;
    // A table has a page once it has had a row.
    const link = (tab: string, text: string): ReactNode =>
      rows === 0 ? (
        text
      ) : (
        <Anchor component={Link} to={`${pathTo("/tables", name)}?tab=${tab}`} inherit>
          {text}
        </Anchor>
      );
    return (
      <Table.Tr key={name}>
        <Table.Td fw={600}>{link("rows", name)}</Table.Td>
        <Table.Td>{link("schema", `v${version}`)}</Table.Td>
        <Table.Td>{format.number(parts)}</Table.Td>
        <Table.Td>{format.number(rows)}</Table.Td>
        <Table.Td w="35%">
          <Stack gap={4}>
            {stopped && (
              <div>
                <Badge variant="light" color="red">
                  {t("stopped until a snapshot", "已停止，需拉取快照")}
                </Badge>
                <Troubles messages={[stopped]} />
              </div>
            )}
            {snapshots.map((snapshot) => (
              <SnapshotBar key={`${snapshot.to}/${snapshot.only_for}`} snapshot={snapshot} />
            ))}
            {!stopped && !isLoading && t("captured", "已纳入采集")}
          </Stack>
        </Table.Td>
        <Table.Td>
          <Group gap="xs" justify="flex-end" wrap="nowrap">
            {rows > 0 && link("charts", t("Charts", "图表"))}
            {mayEdit && (
              <Button size="compact-sm" variant="default" onClick={() => (isLoading ? onCancel : onSnapshot)(name)}>
                {isLoading ? t("Cancel snapshot", "取消快照") : t("Snapshot", "快照")}
              </Button>
            )}
          </Group>
        </Table.Td>
      </Table.Tr>
    );
  };
  return (
    <>
      {(tables.length > PAGE_SIZE || search) && (
        <Group>
          <SearchBox onSearch={setSearch} />
        </Group>
      )}
      {found.length > 0 ? (
        <Listing heads={heads} items={found} size={PAGE_SIZE}>
          {row}
        </Listing>
      ) : (
        <Empty
          title={search ? t("Nothing matches", "没有匹配的内容") : t("It has found no tables yet", "还没有发现表")}
        />
      )}
    </>
  );
}
