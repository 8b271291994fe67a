import { Button, Tabs } from "@mantine/core";
import { IconArrowsJoin, IconBellPlus, IconPencil } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Link, useParams, useSearchParams } from "react-router";
import { api } from "../../api/client";
import { useMay } from "../../api/session";
import { LiveEvents } from "../../components/events/LiveEvents";
import { newAlertPath, pathTo } from "../../components/events/links";
import { PerSecond } from "../../components/events/PerSecond";
import { tableCount, useStatus } from "../../components/events/status";
import { useFormat } from "../../components/format";
import { Page } from "../../components/Page";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { useNames } from "../setup/editing/names";
import { Counts } from "./Counts";
import { Inputs } from "./Inputs";
import { Schema } from "./Schema";

function About({ name }: { name: string }): ReactNode {
  const [t, format, [{ data: status }, rate]] = [useT(), useFormat(), useStatus()];
  if (!status) return null;
  return (
    <>
      {t("From", "来源")} <Inputs table={name} status={status} /> · {t("rows made", "累计行数")}{" "}
      {format.number(tableCount(status, name, "rows"))} ·{" "}
      <PerSecond rate={rate((poll) => tableCount(poll, name, "rows"))} />
    </>
  );
}

export default function Table(): ReactNode {
  const [t, mayEdit, { name = "" }, [search, setSearch]] = [useT(), useMay("editor"), useParams(), useSearchParams()];
  const query = api.useQuery("get", "/api/v1/tables", {}, { refetchInterval: 10_000 });
  const { data: definition } = api.useQuery("get", "/api/v1/definitions/{section}/{name}", {
    params: { path: { section: "tables", name } },
  });
  const isFlow = useNames("flows").includes(name);
  const table = query.data?.find((own) => own.name === name);
  const tab = ["charts", "schema"].find((own) => own === search.get("tab")) ?? "rows";
  const actions = (
    <>
      {table && mayEdit && (
        <Button component={Link} to={newAlertPath(name)} variant="default" leftSection={<IconBellPlus size={16} />}>
          {t("Add an alert", "添加告警")}
        </Button>
      )}
      {isFlow && (
        <Button component={Link} to={pathTo("/flows", name)} leftSection={<IconArrowsJoin size={16} />}>
          {t("Open the flow", "打开流计算")}
        </Button>
      )}
      {definition && (
        <Button component={Link} to={pathTo("/rules", name)} leftSection={<IconPencil size={16} />}>
          {definition.editable ? t("Edit rules", "编辑规则") : t("View rules", "查看规则")}
        </Button>
      )}
    </>
  );
  const absent = (
    <Empty
      title={definition ? t("This table does not run", "这个表没有运行") : t("There is no such table", "没有这个表")}
      hint={definition?.problem ?? (definition?.draft && t("It is only a draft.", "它目前只是草稿。"))}
      action={
        <Button component={Link} to="/tables" variant="default">
          {t("All tables", "所有表")}
        </Button>
      }
    />
  );
  return (
    <Page title={name} about={table && <About name={name} />} actions={actions}>
      {/* A list from before a table was published cannot say that it is absent. */}
      <Loaded query={table || query.isFetchedAfterMount ? query : { ...query, data: undefined }}>
        {() =>
          table ? (
            <Tabs
              key={name}
              value={tab}
              onChange={(to) => setSearch({ tab: to ?? "rows" }, { replace: true })}
              keepMounted={false}
            >
              <Tabs.List mb="md">
                <Tabs.Tab value="rows">{t("Rows", "数据行")}</Tabs.Tab>
                <Tabs.Tab value="charts">{t("Charts", "图表")}</Tabs.Tab>
                <Tabs.Tab value="schema">{t("Schema and versions", "结构与版本")}</Tabs.Tab>
              </Tabs.List>
              <Tabs.Panel value="rows">
                <LiveEvents topic={name} schema={table.versions[0]?.columns ?? []} />
              </Tabs.Panel>
              <Tabs.Panel value="charts">
                <Counts table={name} />
              </Tabs.Panel>
              <Tabs.Panel value="schema">
                <Schema table={table} />
              </Tabs.Panel>
            </Tabs>
          ) : (
            absent
          )
        }
      </Loaded>
    </Page>
  );
}
