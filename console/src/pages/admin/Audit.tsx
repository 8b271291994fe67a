import { Autocomplete, Group, Select, Table, TextInput } from "@mantine/core";
import { useDebouncedValue, useSetState } from "@mantine/hooks";
import { keepPreviousData } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { api } from "../../api/client";
import { useFormat } from "../../components/format";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { given, PAGE, spansOf, useOlder } from "../alerts/older";
import { Prose } from "../setup/editing/Flaws";
import { Listing } from "../setup/editing/Listing";

/** The server's names for what can be done, with their Chinese. */
const ACTIONS: Record<string, string> = {
  publish: "发布",
  delete: "删除",
  "save draft": "保存草稿",
  "discard draft": "丢弃草稿",
  acknowledge: "确认告警",
  silence: "静默",
  "end silence": "结束静默",
  test: "测试",
  resend: "重发",
  replay: "重放",
  switch: "切换重放",
  discard: "丢弃重放",
  forget: "清除",
  "sign in": "登录",
  "wrong password": "密码错误",
  "set password": "设置密码",
  "add user": "添加用户",
  "set role": "设置角色",
  "remove user": "移除用户",
  "make link": "生成链接",
  "make token": "创建令牌",
  "revoke token": "吊销令牌",
};

export function Audit(): ReactNode {
  const [t, format] = [useT(), useFormat()];
  const [filters, set] = useSetState({ user: "", action: "", target: "", since: "" });
  const [settled] = useDebouncedValue(filters, 250);
  const { before, pager } = useOlder(settled);
  const users = api.useQuery("get", "/api/v1/users");
  const params = { query: { ...given(settled), before, limit: PAGE } };
  const query = api.useQuery("get", "/api/v1/audit", { params }, { placeholderData: keepPreviousData });
  const labelOf = (action: string): string => t(action, ACTIONS[action] ?? action);
  const optional = {
    placeholder: t("Any", "全部"),
    clearable: true,
    clearButtonProps: { "aria-label": t("Clear", "清除") },
  };
  const heads = [
    t("Time", "时间"),
    t("User", "用户"),
    t("Action", "操作"),
    t("Target", "对象"),
    t("Details", "详情"),
    t("From", "来源"),
  ];
  return (
    <>
      <Group gap="xs">
        <Autocomplete
          {...optional}
          label={t("User", "用户")}
          data={users.data?.map(({ name }) => name)}
          limit={50}
          value={filters.user}
          onChange={(user) => set({ user })}
        />
        <Select
          {...optional}
          label={t("Action", "操作")}
          searchable
          data={Object.keys(ACTIONS).map((value) => ({ value, label: labelOf(value) }))}
          value={filters.action || null}
          onChange={(action) => set({ action: action ?? "" })}
        />
        <TextInput
          label={t("Target", "对象")}
          placeholder="alerts/errors"
          value={filters.target}
          onChange={(event) => set({ target: event.currentTarget.value })}
        />
        <Select
          {...optional}
          label={t("Time", "时间")}
          data={spansOf(t)}
          value={filters.since || null}
          onChange={(since) => set({ since: since ?? "" })}
        />
      </Group>
      <Loaded query={query}>
        {(deeds) => (
          <>
            {deeds.length === 0 ? (
              <Empty
                title={t("No entries", "没有记录")}
                hint={t("A filter takes the whole name.", "筛选时请输入完整的名称。")}
              />
            ) : (
              <Listing heads={heads} items={deeds}>
                {({ id, time, user, action, target, detail, from }) => (
                  <Table.Tr key={id}>
                    <Table.Td style={{ whiteSpace: "nowrap" }}>{format.time(time)}</Table.Td>
                    <Table.Td style={{ whiteSpace: "nowrap" }}>{user}</Table.Td>
                    <Table.Td c={action === "wrong password" ? "red" : undefined} style={{ whiteSpace: "nowrap" }}>
                      {labelOf(action)}
                    </Table.Td>
                    <Table.Td ff="monospace" fz="xs">
                      {target}
                    </Table.Td>
                    <Table.Td style={{ overflowWrap: "anywhere" }}>
                      <Prose>{detail}</Prose>
                    </Table.Td>
                    <Table.Td c="dimmed">{from}</Table.Td>
                  </Table.Tr>
                )}
              </Listing>
            )}
            {pager(deeds.map(({ id }) => id))}
          </>
        )}
      </Loaded>
    </>
  );
}
