import { Anchor, Button, Drawer, Stack, Table, Text } from "@mantine/core";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import { api, type Schemas } from "../../api/client";
import { Section } from "../../components/events/Section";
import { sum } from "../../components/events/status";
import { useFormat } from "../../components/format";
import { Empty, Loaded } from "../../components/states";
import { Troubles } from "../../components/Troubles";
import { useT } from "../../language";
import { Listing } from "../setup/editing/Listing";
import { pathOf } from "../setup/sections";

type Holding = Schemas["Holding"];

function Days({ holding }: { holding: Holding }): ReactNode {
  const [t, format] = [useT(), useFormat()];
  return (
    <Stack>
      <Listing
        heads={[t("Day (UTC)", "日期（UTC）"), t("Files", "文件数"), t("Size", "大小")]}
        items={holding.days.toSorted((one, other) => other.day.localeCompare(one.day))}
      >
        {({ day, files, bytes }) => (
          <Table.Tr key={day}>
            <Table.Td>{day}</Table.Td>
            <Table.Td>{format.number(files)}</Table.Td>
            <Table.Td>{format.bytes(bytes)}</Table.Td>
          </Table.Tr>
        )}
      </Listing>
    </Stack>
  );
}

function Archive({ sink, holdings }: { sink: string; holdings: Holding[] }): ReactNode {
  const [t, format, [opened, setOpened]] = [useT(), useFormat(), useState<Holding>()];
  const [tables, failures] = [holdings.filter(({ table }) => table), holdings.flatMap(({ failure }) => failure ?? [])];
  const heads = [
    t("Table or topic", "表或主题"),
    t("First day", "最早日期"),
    t("Last day", "最近日期"),
    t("Days", "天数"),
    t("Files", "文件数"),
    t("Size", "大小"),
    "",
  ];
  const row = (holding: Holding): ReactNode => {
    const [{ table, days }, dates] = [holding, holding.days.map(({ day }) => day).sort()];
    return (
      <Table.Tr key={table}>
        <Table.Td fw={600}>{table}</Table.Td>
        <Table.Td>{dates[0]}</Table.Td>
        <Table.Td>{dates.at(-1)}</Table.Td>
        <Table.Td>{format.number(days.length)}</Table.Td>
        <Table.Td>{format.number(sum(days, ({ files }) => files))}</Table.Td>
        <Table.Td>{format.bytes(sum(days, ({ bytes }) => bytes))}</Table.Td>
        <Table.Td ta="right">
          <Button size="compact-sm" variant="subtle" onClick={() => setOpened(holding)}>
            {t("By day", "按天查看")}
          </Button>
        </Table.Td>
      </Table.Tr>
    );
  };
  const link = (
    <Anchor component={Link} to={pathOf("sinks", sink)} size="sm">
      {t("Open the sink", "打开输出")}
    </Anchor>
  );
  return (
    <Section title={sink} aside={link}>
      <Stack gap="xs">
        <Troubles messages={failures} />
        {tables.length > 0 && (
          <Listing heads={heads} items={tables} size={25}>
            {row}
          </Listing>
        )}
        {tables.length + failures.length === 0 && (
          <Text size="sm" c="dimmed">
            {t("It has written no files yet.", "还没有写入文件。")}
          </Text>
        )}
      </Stack>
      <Drawer
        opened={opened !== undefined}
        onClose={() => setOpened(undefined)}
        position="right"
        size="xl"
        title={opened?.table}
        closeButtonProps={{ "aria-label": t("Close", "关闭") }}
      >
        {opened && <Days holding={opened} />}
      </Drawer>
    </Section>
  );
}

export function Holdings(): ReactNode {
  // Each answer lists every archive's folders, which may be in S3, so it is not polled.
  const [t, query] = [useT(), api.useQuery("get", "/api/v1/archives")];
  return (
    <Loaded query={query}>
      {(all) =>
        all.length > 0 ? (
          [...new Set(all.map(({ sink }) => sink))].map((sink) => (
            <Archive key={sink} sink={sink} holdings={all.filter((own) => own.sink === sink)} />
          ))
        ) : (
          <Empty
            title={t("No archives yet", "还没有归档")}
            hint={t(
              "An admin can add a sink of the type archive. Without one, queries and replays reach back only as far as the topics do.",
              "管理员可以添加 archive 类型的输出。没有归档时，查询和重放只能用到主题中尚存的数据。",
            )}
          />
        )
      }
    </Loaded>
  );
}
