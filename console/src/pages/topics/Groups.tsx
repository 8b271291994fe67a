import { Anchor, Table, Text } from "@mantine/core";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { stagePath } from "../../components/events/links";
import { Section } from "../../components/events/Section";
import { readersOf } from "../../components/events/status";
import { useFormat } from "../../components/format";
import { useT } from "../../language";
import { usePaged } from "../setup/editing/Listing";

/** Who reads a topic, and how far behind. */
export function Groups({ topic }: { topic: Schemas["Topic"] }): ReactNode {
  const [t, format] = [useT(), useFormat()];
  const groups = readersOf(topic);
  const { shown, pager } = usePaged(groups, 25);
  const note = topic.is_table && (
    <Text size="xs" c="dimmed">
      {t("In a table, one offset holds many rows.", "在表中，一个偏移量包含多行。")}
    </Text>
  );
  return (
    <Section title={t("Groups", "消费组")} aside={note}>
      {groups.length === 0 ? (
        <Text size="sm" c="dimmed">
          {t("No table, alert or sink reads this topic.", "没有表、告警或输出读取这个主题。")}
        </Text>
      ) : (
        <Table tabularNums>
          <Table.Thead>
            <Table.Tr>
              <Table.Th>{t("Group", "消费组")}</Table.Th>
              <Table.Th ta="right">{t("Partition", "分区")}</Table.Th>
              <Table.Th ta="right">{t("Offset", "偏移量")}</Table.Th>
              <Table.Th ta="right">{t("Lag", "积压")}</Table.Th>
            </Table.Tr>
          </Table.Thead>
          <Table.Tbody>
            {shown.map(({ group, partition, offset, lag }) => {
              const to = stagePath(group);
              return (
                <Table.Tr key={`${group}/${partition}`}>
                  <Table.Td>
                    {to ? (
                      <Anchor component={Link} to={to} size="sm">
                        {group}
                      </Anchor>
                    ) : (
                      group
                    )}
                  </Table.Td>
                  <Table.Td ta="right">{partition}</Table.Td>
                  <Table.Td ta="right">{format.number(offset)}</Table.Td>
                  <Table.Td ta="right" c={lag > 0 ? undefined : "dimmed"}>
                    {format.number(lag)}
                  </Table.Td>
                </Table.Tr>
              );
            })}
          </Table.Tbody>
        </Table>
      )}
      {pager}
    </Section>
  );
}
