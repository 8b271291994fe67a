import { Badge, Button, Group, Stack, Table, Text } from "@mantine/core";
import { notifications } from "@mantine/notifications";
import { type ReactNode, useState } from "react";
import { api, type Schemas } from "../../api/client";
import { useMay } from "../../api/session";
import { LeaveGuard } from "../../components/LeaveGuard";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { asOptions, changed, type Options } from "../setup/editing/body";
import { Refusal, Warnings } from "../setup/editing/Flaws";
import { Listing } from "../setup/editing/Listing";
import { MaskInput } from "./MaskInput";

const PATH = "/api/v1/tenants/{name}/tables/{table}/masks";

/** The masks that a tenant adds to the forced ones. */
export function Masks({ tenant, grant }: { tenant: string; grant: Schemas["GrantedTable"] }): ReactNode {
  const [t, isStaff, isAdmin, [edit, setEdit]] = [useT(), useMay("viewer"), useMay("admin"), useState<Options>()];
  const [params, readOnly] = [{ path: { name: tenant, table: grant.name } }, isStaff && !isAdmin];
  const query = api.useQuery("get", PATH, { params });
  const save = api.useMutation("put", PATH, { meta: { quiet: true } });
  const onSuccess = async (): Promise<void> => {
    await query.refetch();
    setEdit(undefined);
    notifications.show({ color: "green", message: t("The masks are saved", "脱敏规则已保存") });
  };
  const [saved, types] = [asOptions(query.data), new Map(grant.columns.map(({ name, type }) => [name, type]))];
  // A column that its own mask drops is no longer among those that the tenant gets.
  const [masks, names] = [edit ?? saved, [...new Set([...types.keys(), ...Object.keys(saved)])]];
  const row = (name: string): ReactNode => (
    <Table.Tr key={name}>
      <Table.Td ff="monospace" w="25%">
        {name} {grant.forced.includes(name) && <Badge variant="default">{t("forced mask", "强制脱敏")}</Badge>}
      </Table.Td>
      <Table.Td c="dimmed" w="10%">
        {types.get(name)}
      </Table.Td>
      <Table.Td>
        <MaskInput
          column={name}
          value={masks[name]}
          readOnly={readOnly}
          onChange={(mask) => setEdit(changed(masks, { [name]: mask }))}
        />
      </Table.Td>
    </Table.Tr>
  );
  return (
    <Loaded query={query}>
      {() =>
        names.length === 0 ? (
          <Empty title={t("Its columns are known once it has had rows", "收到数据行后才能知道有哪些列")} />
        ) : (
          <Stack gap="sm">
            <LeaveGuard isDirty={edit !== undefined} isOwn={() => false} />
            <Group justify="space-between">
              <Text size="sm" c="dimmed">
                {t(
                  "These masks come after the forced ones, and apply to the rows from now on.",
                  "这些规则在强制脱敏之后执行，只对之后的数据行生效。",
                )}
              </Text>
              {!readOnly && (
                <Button
                  disabled={!edit}
                  loading={save.isPending}
                  onClick={() => save.mutate({ params, body: masks }, { onSuccess })}
                >
                  {t("Save masks", "保存脱敏规则")}
                </Button>
              )}
            </Group>
            <Refusal error={save.error} />
            <Warnings flaws={save.data?.warnings} />
            <Listing heads={[t("Column", "列"), t("Type", "类型"), t("Own mask", "自定义脱敏")]} items={names}>
              {row}
            </Listing>
          </Stack>
        )
      }
    </Loaded>
  );
}
