import { Anchor, Button, Tabs } from "@mantine/core";
import { notifications } from "@mantine/notifications";
import type { ReactNode } from "react";
import { Link, useParams, useSearchParams } from "react-router";
import { api } from "../../api/client";
import { useMay } from "../../api/session";
import { LiveEvents } from "../../components/events/LiveEvents";
import { Page } from "../../components/Page";
import { SnapshotBar } from "../../components/SnapshotBar";
import { Empty, Loaded } from "../../components/states";
import { Troubles } from "../../components/Troubles";
import { useT } from "../../language";
import { useConfirm } from "../setup/editing/confirm";
import { Masks } from "./Masks";

/** A table as one tenant gets it. It calls only what the role `tenant` may. */
export default function Granted(): ReactNode {
  const [t, confirm, isStaff, mayEdit] = [useT(), useConfirm(), useMay("viewer"), useMay("editor")];
  const [{ name = "", table = "" }, [search, setSearch]] = [useParams(), useSearchParams()];
  const query = api.useQuery("get", "/api/v1/tenants", {}, { refetchInterval: 3000 });
  const snapshot = api.useMutation("post", "/api/v1/tenants/{name}/tables/{table}/snapshot", {
    onSuccess: () => notifications.show({ color: "green", message: t("The snapshot is requested", "已请求快照") }),
  });
  const tenant = query.data?.find((own) => own.name === name);
  const isShut = !isStaff && tenant?.has_expired;
  const grant = isShut ? undefined : tenant?.tables.find((own) => own.name === table);
  const ask = (): void =>
    confirm({
      title: t(`Load ${table} again?`, `重新加载 ${table}？`),
      text: t(
        "The tenant's topic gets a truncate, and then every row that the table holds now.",
        "租户的主题会先收到一条 truncate，然后是该表当前的全部行。",
      ),
      verb: t("Load", "加载"),
      onConfirm: () => snapshot.mutate({ params: { path: { name, table } } }),
    });
  const actions = grant?.may_snapshot && (mayEdit || !isStaff) && (
    <Button disabled={Boolean(grant.snapshot)} loading={snapshot.isPending} onClick={ask}>
      {t("Take a snapshot", "拉取快照")}
    </Button>
  );
  const about = (
    <>
      <Anchor component={Link} to="/tenants" inherit>
        {t("Tenants", "租户")}
      </Anchor>{" "}
      · {name} {grant && `· ${t("topic", "主题")} ${grant.topic}`}
    </>
  );
  return (
    <Page title={table} about={about} actions={actions}>
      <Loaded query={query}>
        {() =>
          grant ? (
            <>
              <Troubles messages={grant.warnings} color="yellow" />
              {grant.snapshot && <SnapshotBar snapshot={{ ...grant.snapshot, only_for: null }} />}
              <Tabs
                key={grant.topic}
                value={search.get("tab") === "masks" ? "masks" : "rows"}
                onChange={(to) => setSearch({ tab: to ?? "rows" }, { replace: true })}
                keepMounted={false}
              >
                <Tabs.List mb="md">
                  <Tabs.Tab value="rows">{t("Rows", "数据行")}</Tabs.Tab>
                  <Tabs.Tab value="masks">{t("Masks", "脱敏")}</Tabs.Tab>
                </Tabs.List>
                <Tabs.Panel value="rows">
                  <LiveEvents tenant={name} topic={table} schema={grant.columns} />
                </Tabs.Panel>
                <Tabs.Panel value="masks">
                  <Masks tenant={name} grant={grant} />
                </Tabs.Panel>
              </Tabs>
            </>
          ) : (
            <Empty
              title={isShut ? t("This tenant has expired", "该租户已过期") : t("There is no such table", "没有这个表")}
              hint={t("An admin decides what a tenant gets, and until when.", "租户的授权范围和期限由管理员决定。")}
            />
          )
        }
      </Loaded>
    </Page>
  );
}
