import { Button } from "@mantine/core";
import { IconBellPlus, IconSettings, IconTable, IconTablePlus } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Link } from "react-router";
import { api } from "../../api/client";
import { useMay } from "../../api/session";
import { LiveEvents } from "../../components/events/LiveEvents";
import { newAlertPath, newTablePath, pathTo } from "../../components/events/links";
import { PerSecond } from "../../components/events/PerSecond";
import { isCluster, isInternal, topicRate, useStatus } from "../../components/events/status";
import { useFormat } from "../../components/format";
import { Page } from "../../components/Page";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { Groups } from "./Groups";

export function Topic({ name }: { name: string }): ReactNode {
  const [t, format, mayEdit, [query, rate]] = [useT(), useFormat(), useMay("editor"), useStatus()];
  const topic = query.data?.topics.find((own) => own.name === name);
  const tables = api.useQuery("get", "/api/v1/tables", {}, { enabled: topic?.is_table === true });
  const table = tables.data?.find((own) => own.name === name);
  const mayRead = mayEdit && !topic?.removed && (!isInternal(name) || name === "_unknown" || name === "_dead");
  const inCluster = query.data !== undefined && isCluster(query.data);
  const about = topic && (
    <>
      {inCluster ? t("Kafka records", "Kafka 记录数") : t("Holds", "条数")} {format.number(topic.items)} ·{" "}
      {inCluster && t("this worker's buffer ", "当前节点的缓冲 ")}
      {format.bytes(topic.bytes)} / {format.bytes(topic.max_size)} ·{" "}
      {topic.oldest && `${t("reaches back to", "可回溯至")} ${format.time(topic.oldest)} · `}
      {topic.removed ? t("removed", "已移除") : <PerSecond rate={topicRate(rate, topic)} />}
    </>
  );
  const actions = topic && (
    <>
      <Button component={Link} to="/setup/topics" variant="default" leftSection={<IconSettings size={16} />}>
        {t("Topic settings", "主题设置")}
      </Button>
      {mayRead && (
        <Button component={Link} to={newAlertPath(name)} variant="default" leftSection={<IconBellPlus size={16} />}>
          {t("Add an alert", "添加告警")}
        </Button>
      )}
      {mayRead && !topic.is_table && (
        <Button component={Link} to={newTablePath(name)} leftSection={<IconTablePlus size={16} />}>
          {t("Make a table", "建表")}
        </Button>
      )}
      {table && (
        <Button component={Link} to={pathTo("/tables", name)} leftSection={<IconTable size={16} />}>
          {t("Open the table", "打开表")}
        </Button>
      )}
    </>
  );
  return (
    <Page title={name} about={about} actions={actions}>
      <Loaded query={query}>
        {() =>
          topic ? (
            <>
              <LiveEvents topic={name} schema={topic.is_table ? (table?.versions[0]?.columns ?? []) : undefined} />
              <Groups topic={topic} />
            </>
          ) : (
            <Empty
              title={t("There is no such topic", "没有这个主题")}
              action={
                <Button component={Link} to="/topics" variant="default">
                  {t("All topics", "所有主题")}
                </Button>
              }
            />
          )
        }
      </Loaded>
    </Page>
  );
}
