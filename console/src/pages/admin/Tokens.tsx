import { Select, Table } from "@mantine/core";
import { type ReactNode, useState } from "react";
import { api, type Schemas } from "../../api/client";
import { useSession } from "../../api/session";
import { useFormat } from "../../components/format";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { Prose } from "../setup/editing/Flaws";
import { Listing } from "../setup/editing/Listing";
import { TokenEnd, TokenForm } from "./issuing";
import { roleLabel, rolesOf } from "./roles";
import { Secret } from "./Secret";

function NewToken(): ReactNode {
  const [t, session] = [useT(), useSession()];
  const usual: Schemas["Role"] = session.role === "tenant" ? "tenant" : "viewer";
  const [role, setRole] = useState<Schemas["Role"]>(usual);
  const add = api.useMutation("post", "/api/v1/tokens", { meta: { quiet: true } });
  const roles = rolesOf(t);
  return (
    <>
      <TokenForm life="90d" making={add} onMake={(token, then) => add.mutate({ body: { ...token, role } }, then)}>
        <Select
          label={t("Role", "角色")}
          w={140}
          data={roles.slice(0, roles.findIndex(({ value }) => value === session.role) + 1)}
          allowDeselect={false}
          value={role}
          onChange={(next) => setRole(next as Schemas["Role"])}
        />
      </TokenForm>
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
  const [t, format, session] = [useT(), useFormat(), useSession()];
  const select = (all: Schemas["Token"][]): Schemas["Token"][] =>
    all.filter(({ user }) => everyone || user === session.user);
  const query = api.useQuery("get", "/api/v1/tokens", {}, { select });
  const revoke = api.useMutation("delete", "/api/v1/tokens/{id}");
  const effect = t("Programs that use it are refused at once.", "使用它的程序会立即被拒绝。");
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
                  <TokenEnd
                    token={token}
                    effect={effect}
                    onRevoke={() => revoke.mutate({ params: { path: { id: token.id } } })}
                  />
                </Table.Tr>
              )}
            </Listing>
          )
        }
      </Loaded>
    </>
  );
}
