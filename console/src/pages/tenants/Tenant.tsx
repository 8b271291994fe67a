import { Anchor, Badge, Button, Group, Progress, Stack, Table, Text } from "@mantine/core";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { useMay } from "../../api/session";
import { pathTo } from "../../components/events/links";
import { Section } from "../../components/events/Section";
import { useFormat } from "../../components/format";
import { SnapshotBar } from "../../components/SnapshotBar";
import { Troubles } from "../../components/Troubles";
import { useT } from "../../language";
import { Listing } from "../setup/editing/Listing";
import { pathOf } from "../setup/sections";

export function Tenant({ tenant }: { tenant: Schemas["Tenant"] }): ReactNode {
  const [t, format, isAdmin, { name, users, expires, has_expired }] = [useT(), useFormat(), useMay("admin"), tenant];
  const aside = (
    <Group gap="xs" flex={1}>
      {has_expired && <Badge color="red">{t("expired", "已过期")}</Badge>}
      <Text size="sm" c="dimmed" flex={1}>
        {t("Users: ", "用户：")}
        {users.join(", ") || t("none", "无")} · {t("Expiry: ", "过期时间：")}
        {expires ? format.time(expires) : t("never", "永不")}
      </Text>
      {isAdmin && (
        <Button component={Link} to={pathOf("tenants", name)} size="xs" variant="default">
          {t("Edit", "编辑")}
        </Button>
      )}
    </Group>
  );
  const heads = [
    t("Table", "表"),
    t("Rows", "行数"),
    t("Withheld", "已扣留"),
    t("Size and quota", "大小与配额"),
    t("Forced masks", "强制脱敏"),
  ];
  return (
    <Section title={name} aside={aside}>
      <Stack gap="sm">
        <Listing heads={heads} items={tenant.tables} size={25}>
          {(table) => (
            <Table.Tr key={table.name}>
              <Table.Td w="35%">
                <Anchor component={Link} to={pathTo(pathTo("/tenants", name), table.name)} size="sm" fw={600}>
                  {table.name}
                </Anchor>
                <Troubles messages={table.warnings} color="yellow" />
                {table.snapshot && <SnapshotBar snapshot={{ ...table.snapshot, only_for: null }} />}
              </Table.Td>
              <Table.Td>{format.number(table.rows)}</Table.Td>
              <Table.Td c={table.withheld > 0 ? "red" : "dimmed"}>{format.number(table.withheld)}</Table.Td>
              <Table.Td>
                {format.bytes(table.bytes)} / {format.bytes(table.max_size)}
                <Progress
                  w={140}
                  size="sm"
                  value={(100 * table.bytes) / Math.max(1, table.max_size)}
                  aria-label={t("Share of the quota", "配额占用")}
                />
              </Table.Td>
              <Table.Td>{table.forced.join(", ") || "–"}</Table.Td>
            </Table.Tr>
          )}
        </Listing>
      </Stack>
    </Section>
  );
}
