import { Badge, Code, Group, SimpleGrid, Stack, Table, Text } from "@mantine/core";
import type { ReactNode } from "react";
import type { Schemas } from "../../api/client";
import { Section } from "../../components/events/Section";
import { useFormat } from "../../components/format";
import { LogText } from "../../components/LogText";
import { type Translate, useT } from "../../language";
import { useStatements } from "./statements";

type Columns = Schemas["Column"][];

function changesOf(before: Columns, after: Columns, t: Translate): [color: string, change: string][] {
  const old = new Map(before.map(({ name, type }) => [name, type]));
  const changes: [string, string][] = [];
  for (const { name, type } of after) {
    if (!old.has(name)) changes.push(["green", `+ ${name}: ${type}`]);
    else if (old.get(name) !== type) changes.push(["yellow", `${name}: ${old.get(name)} → ${type}`]);
    old.delete(name);
  }
  for (const [name, type] of old) changes.push(["red", `− ${name}: ${type}`]);
  if (changes.length > 0) return changes;
  const isMoved = after.some(({ name }, at) => name !== before[at]?.name);
  return [["gray", isMoved ? t("The order changed", "列的顺序有变") : t("The same columns", "列没有变化")]];
}

export function Schema({ table: { name, versions, namespace } }: { table: Schemas["Table"] }): ReactNode {
  const [t, format, statements] = [useT(), useFormat(), useStatements(name)];
  return (
    <SimpleGrid cols={{ base: 1, md: 2 }} style={{ alignItems: "start" }}>
      <Section title={t("Columns", "列")}>
        <Table>
          <Table.Thead>
            <Table.Tr>
              <Table.Th>{t("Name", "名称")}</Table.Th>
              <Table.Th>{t("Type", "类型")}</Table.Th>
            </Table.Tr>
          </Table.Thead>
          <Table.Tbody ff="monospace">
            {versions[0]?.columns.map(({ name, type }) => (
              <Table.Tr key={name}>
                <Table.Td style={{ overflowWrap: "anywhere" }}>{name}</Table.Td>
                <Table.Td c="dimmed">{type}</Table.Td>
              </Table.Tr>
            ))}
          </Table.Tbody>
        </Table>
        <Text size="xs" c="dimmed" mt="xs">
          {t("UMS namespace", "UMS 命名空间")} <Code>{namespace}</Code>
        </Text>
      </Section>
      <Section title={t("Versions", "版本")}>
        <Stack gap="sm">
          <Text size="xs" c="dimmed">
            {t("The version rises when the columns change.", "列发生变化时，版本号会增加。")}
          </Text>
          {versions.map(({ version, since, columns }, at) => (
            <div key={version}>
              <Text size="sm" mb={4}>
                <b>v{version}</b> · {format.time(since)} {at === 0 && `· ${t("current", "当前")}`}
              </Text>
              <Group gap={4}>
                {changesOf(versions[at + 1]?.columns ?? [], columns, t).map(([color, change]) => (
                  <Badge key={change} color={color} variant="light" tt="none" ff="monospace" radius="sm">
                    {change}
                  </Badge>
                ))}
              </Group>
              {statements.get(version) && <LogText>{statements.get(version) ?? ""}</LogText>}
            </div>
          ))}
        </Stack>
      </Section>
    </SimpleGrid>
  );
}
