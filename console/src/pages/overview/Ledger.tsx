import { Anchor, Badge, Group, Switch, Table, Text } from "@mantine/core";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { Forget } from "../../components/events/Forget";
import { pathTo, stagePath } from "../../components/events/links";
import { Section } from "../../components/events/Section";
import { isCluster } from "../../components/events/status";
import { useFormat } from "../../components/format";
import { Empty } from "../../components/states";
import { useT } from "../../language";
import { looksOf } from "./health";
import { healthOf, isPlumbing, isUnwell } from "./pipeline";

const COUNTS = [
  ["in", "In", "流入"],
  ["done", "Done", "完成"],
  ["filtered", "Filtered", "已过滤"],
  ["unknown", "Unknown", "未识别"],
  ["dead", "Dead", "死信"],
  ["lost", "Lost", "丢失"],
  ["pending", "Pending", "待处理"],
] as const;

/** A capture may have thousands of tables. */
const NOTES_MAX = 20;

const OUTCOMES: Record<string, string> = {
  matched: "匹配",
  unmatched: "未匹配",
  filtered: "已过滤",
  failed: "失败",
  rows: "行数",
  "late rows": "迟到的行",
  "rows with no room in the state": "状态已满而未计入的行",
  "results that went to _dead": "进入死信的结果",
  "open groups or rows given up when the SQL was changed": "修改 SQL 时放弃的分组或行",
};

/** A stage's named counts: a line for each table, and one for the rest. */
function Notes({ notes }: Pick<Schemas["Stage"], "notes">): ReactNode {
  const [t, format, lines] = [useT(), useFormat(), new Map<string, string[]>()];
  for (const [name, count] of Object.entries(notes)) {
    const [, table = "", note = name] = /^table\/([^/]+)\/(.+)$/.exec(name) ?? [];
    lines.set(table, [...(lines.get(table) ?? []), `${t(note, OUTCOMES[note] ?? note)} ${format.number(count)}`]);
  }
  const shown = [...lines].filter(([table], at) => at < NOTES_MAX || !table);
  const more = lines.size - shown.length;
  if (more > 0) shown.push(["…", [t(`${more} more, under Tables`, `另有 ${more} 张，见“表”页面`)]]);
  return shown.map(([table, counts]) => (
    <Text key={table} size="xs" c="dimmed">
      {table && `${table}: `}
      {counts.join(" · ")}
    </Text>
  ));
}

function StageRow({ stage }: { stage: Schemas["Stage"] }): ReactNode {
  const [t, format, isRemoved] = [useT(), useFormat(), stage.state === "removed"];
  const [[color, health], to] = [looksOf(healthOf(stage), t), stagePath(stage.name)];
  const troubles = [...new Set(stage.troubles), ...(stage.balanced ? [] : [t("It does not balance.", "账目不平。")])];
  return (
    <Table.Tr style={{ verticalAlign: "top" }}>
      <Table.Td style={{ overflowWrap: "anywhere" }}>
        {to && !isRemoved ? (
          <Anchor component={Link} to={to} size="sm">
            {stage.name}
          </Anchor>
        ) : (
          stage.name
        )}
        {troubles.map((trouble) => (
          <Text key={trouble} size="xs" c={stage.state === "failing" ? "red" : "orange"}>
            {trouble}
          </Text>
        ))}
        <Notes notes={stage.notes} />
      </Table.Td>
      <Table.Td>
        <Group gap={6} wrap="nowrap">
          <Badge variant="light" color={color} miw="max-content">
            {health}
          </Badge>
          {isRemoved && <Forget name={stage.name} />}
        </Group>
      </Table.Td>
      {COUNTS.map(([key]) => (
        <Table.Td key={key} ta="right" c={stage[key] === 0 ? "dimmed" : ["dead", "lost"].includes(key) ? "red" : ""}>
          {format.number(stage[key])}
        </Table.Td>
      ))}
    </Table.Tr>
  );
}

export function Ledger({ status }: { status: Schemas["Overview"] }): ReactNode {
  const [t, format, { stages, topics }] = [useT(), useFormat(), status];
  const [showsAll, setShowsAll] = useState(false);
  const balances = stages.every(({ balanced }) => balanced);
  const isQuiet = (stage: Schemas["Stage"]): boolean => isPlumbing(stage) && !isUnwell(healthOf(stage)) && !stage.lost;
  const shown = stages.filter((stage) => showsAll || !isQuiet(stage));
  const aside = (
    <Group>
      {stages.some(isQuiet) && (
        <Switch
          size="xs"
          label={t("Show internal stages", "显示内部阶段")}
          checked={showsAll}
          onChange={(event) => setShowsAll(event.currentTarget.checked)}
        />
      )}
      <Badge variant="light" color={balances ? "green" : "red"}>
        {balances ? t("Balances", "账目平衡") : t("Does not balance", "账目不平")}
      </Badge>
    </Group>
  );
  return (
    <Section title={t("Ledger", "账目")} aside={aside}>
      <Text size="xs" c="dimmed">
        {isCluster(status)
          ? t("What became of every event, on all workers together: ", "所有节点上每个事件的去向：")
          : t("What became of every event since the data folder was made: ", "数据目录创建以来每个事件的去向：")}
        {t(
          "in = done + filtered + unknown + dead + lost + pending.",
          "流入 = 完成 + 已过滤 + 未识别 + 死信 + 丢失 + 待处理。",
        )}
      </Text>
      <Table.ScrollContainer minWidth={820} type="native">
        <Table tabularNums>
          <Table.Thead>
            <Table.Tr>
              <Table.Th w="40%">{t("Stage", "阶段")}</Table.Th>
              <Table.Th>{t("State", "状态")}</Table.Th>
              {COUNTS.map(([key, english, chinese]) => (
                <Table.Th key={key} ta="right">
                  {t(english, chinese)}
                </Table.Th>
              ))}
            </Table.Tr>
          </Table.Thead>
          <Table.Tbody>
            {shown.map((stage) => (
              <StageRow key={stage.name} stage={stage} />
            ))}
          </Table.Tbody>
        </Table>
      </Table.ScrollContainer>
      {shown.length === 0 && <Empty title={t("No stage runs yet", "还没有运行的阶段")} />}
      {topics
        .filter(({ removed }) => removed)
        .map(({ name, bytes }) => (
          <Group key={name} gap="xs" mt="xs" px="xs" fz="sm">
            {t("Removed topic", "已移除的主题")}
            <Anchor component={Link} to={pathTo("/topics", name)} size="sm">
              {name}
            </Anchor>
            {format.bytes(bytes)}
            <Forget name={name} isTopic />
          </Group>
        ))}
    </Section>
  );
}
