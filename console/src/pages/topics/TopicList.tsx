import { Anchor, Badge, Button, Group, Progress, Table, Text } from "@mantine/core";
import { IconSettings } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { Forget } from "../../components/events/Forget";
import { pathTo } from "../../components/events/links";
import { PerSecond } from "../../components/events/PerSecond";
import {
  isCluster,
  isInternal,
  lagsOf,
  NEARLY_FULL,
  type Rate,
  topicRate,
  useStatus,
} from "../../components/events/status";
import { useFormat } from "../../components/format";
import { Page } from "../../components/Page";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";

interface Props {
  topic: Schemas["Topic"];
  rate: Rate;
  inCluster: boolean;
}

function TopicRow({ topic, rate, inCluster }: Props): ReactNode {
  const [t, format, { name, fullness, oldest }] = [useT(), useFormat(), topic];
  const lag = Math.max(0, ...lagsOf(topic).values());
  return (
    <Table.Tr>
      <Table.Td>
        <Group gap="xs">
          <Anchor component={Link} to={pathTo("/topics", name)} size="sm" fw={isInternal(name) ? 400 : 600}>
            {name}
          </Anchor>
          {topic.is_table && !isInternal(name) && <Badge variant="light">{t("table", "表")}</Badge>}
          {isInternal(name) && <Badge variant="default">{t("internal", "内部")}</Badge>}
          {topic.store !== "disk" && !inCluster && <Badge variant="default">{topic.store}</Badge>}
          {topic.removed && <Badge color="gray">{t("removed", "已移除")}</Badge>}
          {topic.removed && <Forget name={name} isTopic />}
        </Group>
      </Table.Td>
      <Table.Td ta="right">
        <PerSecond rate={topicRate(rate, topic)} />
      </Table.Td>
      <Table.Td ta="right">{format.number(topic.items)}</Table.Td>
      <Table.Td ta="right" c={lag > 0 ? undefined : "dimmed"}>
        {format.number(lag)}
      </Table.Td>
      <Table.Td ta="right">
        {format.bytes(topic.bytes)}{" "}
        <Text span size="xs" c="dimmed">
          / {format.bytes(topic.max_size)}
        </Text>
      </Table.Td>
      <Table.Td>
        <Group gap="xs" wrap="nowrap" justify="flex-end">
          <Progress
            w={80}
            value={fullness * 100}
            color={fullness >= NEARLY_FULL ? "red" : undefined}
            aria-label={t("Fullness", "占用率")}
          />
          <Text size="sm" w={36} ta="right">
            {Math.round(fullness * 100)}%
          </Text>
        </Group>
      </Table.Td>
      <Table.Td ta="right" title={oldest ? format.time(oldest) : undefined}>
        {inCluster ? topic.partitions : oldest ? format.ago(oldest) : "–"}
      </Table.Td>
    </Table.Tr>
  );
}

export function TopicList(): ReactNode {
  const [t, [query, rate]] = [useT(), useStatus()];
  const inCluster = query.data !== undefined && isCluster(query.data);
  const headings = [
    t("Rate", "速率"),
    inCluster ? t("Kafka records", "Kafka 记录数") : t("Holds", "条数"),
    t("Lag", "积压"),
    inCluster ? t("This worker's buffer", "当前节点的缓冲") : t("Size", "大小"),
    t("Fullness", "占用率"),
    inCluster ? t("Partitions", "分区数") : t("Reaches back to", "可回溯至"),
  ];
  return (
    <Page
      title={t("Topics", "主题")}
      about={
        inCluster
          ? t(
              "Events wait in Kafka, whose records include the marks that end transactions. Fullness is that of this worker's buffer; at 100%, its sources wait.",
              "事件保存在 Kafka 中，其记录数包含事务结束标记。占用率指当前节点的缓冲，达到 100% 时它的数据源会等待。",
            )
          : t(
              "Events wait in topics. Fullness counts only what must stay; at 100%, writers wait.",
              "事件保存在主题中。占用率只计必须保留的数据，达到 100% 时写入方会等待。",
            )
      }
      actions={
        <Button component={Link} to="/setup/topics" variant="default" leftSection={<IconSettings size={16} />}>
          {t("Topic settings", "主题设置")}
        </Button>
      }
    >
      <Loaded query={query}>
        {({ topics }) => (
          <>
            {topics.every(({ name }) => isInternal(name)) && (
              <Empty
                title={t("You have no topics yet", "还没有自己的主题")}
                hint={t("Each source and each table gets one.", "每个数据源和每个表都会有一个主题。")}
                action={
                  <Button component={Link} to="/setup/sources" variant="default">
                    {t("Go to the sources", "前往数据源")}
                  </Button>
                }
              />
            )}
            <Table.ScrollContainer minWidth={860} type="native">
              <Table highlightOnHover tabularNums>
                <Table.Thead>
                  <Table.Tr>
                    <Table.Th>{t("Topic", "主题")}</Table.Th>
                    {headings.map((heading) => (
                      <Table.Th key={heading} ta="right">
                        {heading}
                      </Table.Th>
                    ))}
                  </Table.Tr>
                </Table.Thead>
                <Table.Tbody>
                  {topics
                    .toSorted((a, b) => Number(isInternal(a.name)) - Number(isInternal(b.name)))
                    .map((topic) => (
                      <TopicRow key={topic.name} topic={topic} rate={rate} inCluster={inCluster} />
                    ))}
                </Table.Tbody>
              </Table>
            </Table.ScrollContainer>
          </>
        )}
      </Loaded>
    </Page>
  );
}
