import { Button, Card, Group, Select, Table, TextInput } from "@mantine/core";
import { useSetState } from "@mantine/hooks";
import type { FormEvent, ReactNode } from "react";
import { api, messageOf, type Schemas } from "../../api/client";
import { useSession } from "../../api/session";
import { useFormat } from "../../components/format";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { useConfirm } from "../setup/editing/confirm";
import { Prose } from "../setup/editing/Flaws";
import { Listing } from "../setup/editing/Listing";
import { roleLabel, rolesOf } from "./roles";
import { Secret } from "./Secret";

function NewToken(): ReactNode {
  const [t, session] = [useT(), useSession()];
  const usual: Schemas["Role"] = session.role === "tenant" ? "tenant" : "viewer";
  const [{ name, role, life }, set] = useSetState({ name: "", role: usual as Schemas["Role"], life: "90d" });
  const add = api.useMutation("post", "/api/v1/tokens", { meta: { quiet: true } });
  const roles = rolesOf(t);
  const lives = [
    ...[7, 30, 90, 365].map((days) => ({ value: `${days}d`, label: t(`in ${days} days`, `${days} 天后`) })),
    { value: "never", label: t("never", "永不") },
  ];
  const submit = (event: FormEvent): void => {
    event.preventDefault();
    add.mutate(
      { body: { name, role, expires_in: life === "never" ? null : life } },
      { onSuccess: () => set({ name: "" }) },
    );
  };
  return (
    <>
      <Card withBorder component="form" onSubmit={submit}>
        <Group gap="xs" align="flex-start">
          <TextInput
            label={t("What it is for", "用途")}
            required
            w={260}
            value={name}
            onChange={(event) => set({ name: event.currentTarget.value })}
            error={add.error && messageOf(add.error)}
          />
          <Select
            label={t("Role", "角色")}
            w={140}
            data={roles.slice(0, roles.findIndex(({ value }) => value === session.role) + 1)}
            allowDeselect={false}
            value={role}
            onChange={(next) => set({ role: next as Schemas["Role"] })}
          />
          <Select
            label={t("Expires", "过期")}
            w={140}
            data={lives}
            allowDeselect={false}
            value={life}
            onChange={(next) => set({ life: next ?? life })}
          />
          <Button type="submit" mt={25} loading={add.isPending}>
            {t("Make a token", "创建令牌")}
          </Button>
        </Group>
      </Card>
      {add.data?.secret && (
        <Secret
          label={t("Your new token", "新令牌")}
          about={t("Copy it now. It is not shown again.", "请立即复制，之后不再显示。")}
          value={add.data.secret}
          onClose={add.reset}
        />
      )}
    </>
  );
}

export function Tokens({ everyone = false }: { everyone?: boolean }): ReactNode {
  const [t, format, confirm, session] = [useT(), useFormat(), useConfirm(), useSession()];
  const select = (all: Schemas["Token"][]): Schemas["Token"][] =>
    all.filter(({ user }) => everyone || user === session.user);
  const query = api.useQuery("get", "/api/v1/tokens", {}, { select });
  const revoke = api.useMutation("delete", "/api/v1/tokens/{id}");
  const ask = ({ id, name }: Schemas["Token"]): void =>
    confirm({
      title: t(`Revoke ${name}?`, `吊销 ${name}？`),
      text: t("Programs that use it are refused at once.", "使用它的程序会立即被拒绝。"),
      verb: t("Revoke", "吊销"),
      onConfirm: () => revoke.mutate({ params: { path: { id } } }),
    });
  const heads = [
    t("For", "用途"),
    t("User", "用户"),
    t("Role", "角色"),
    t("Made", "创建时间"),
    t("Last used", "上次使用"),
    t("Expires", "过期"),
    "",
  ];
  return (
    <>
      <NewToken />
      <Loaded query={query}>
        {(tokens) =>
          tokens.length === 0 ? (
            <Empty
              title={t("No tokens", "没有令牌")}
              hint={
                <Prose>
                  {t(
                    "A program calls the API with `Authorization: Bearer TOKEN`.",
                    "程序用 `Authorization: Bearer TOKEN` 调用 API。",
                  )}
                </Prose>
              }
            />
          ) : (
            <Listing heads={heads} items={tokens}>
              {(token) => (
                <Table.Tr key={token.id}>
                  <Table.Td fw={600}>{token.name}</Table.Td>
                  <Table.Td>{token.user}</Table.Td>
                  <Table.Td>{roleLabel(t, token.role)}</Table.Td>
                  <Table.Td>{format.time(token.created)}</Table.Td>
                  <Table.Td>{token.used ? format.ago(token.used) : t("never", "从未")}</Table.Td>
                  <Table.Td>{token.expires ? format.time(token.expires) : t("never", "永不")}</Table.Td>
                  <Table.Td ta="right">
                    <Button size="compact-sm" variant="subtle" color="red" c="red" onClick={() => ask(token)}>
                      {t("Revoke", "吊销")}
                    </Button>
                  </Table.Td>
                </Table.Tr>
              )}
            </Listing>
          )
        }
      </Loaded>
    </>
  );
}
