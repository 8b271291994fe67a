import { Badge, Group, Progress, Table, Text } from "@mantine/core";
import type { ReactNode } from "react";
import type { Schemas } from "../../api/client";
import { Forget } from "../../components/events/Forget";
import { sum } from "../../components/events/status";
import { useFormat } from "../../components/format";
import { Troubles } from "../../components/Troubles";
import { useT } from "../../language";
import { Listing } from "../setup/editing/Listing";
import { byWorker, type Task } from "./tasks";

interface Props {
  worker: Schemas["Worker"];
  tasks: Task[];
  /** How many tasks the cluster has. */
  total: number;
}

function WorkerRow({ worker, tasks, total }: Props): ReactNode {
  const [t, format, { name, presence, buffered, problems }] = [useT(), useFormat(), worker];
  const [isGone, differences] = [presence !== "running", worker.differs_in.join(", ")];
  const looks: Record<string, [string, string]> = {
    running: problems.length > 0 ? ["orange", t("has problems", "有故障")] : ["green", t("running", "运行中")],
    left: ["gray", t("stopped", "已停止")],
    lost: ["red", t("absent", "失联")],
  };
  const [color, label] = looks[presence] ?? ["gray", presence];
  const differs = t(
    `Differs from the worker that serves this page in: ${differences}`,
    `与当前节点的定义不同：${differences}`,
  );
  const forgetting = t(
    `Do this if it is gone for good. Its sources' counts leave the ledger, and the ${format.number(buffered)} events in its buffer reach Kafka only if it returns.`,
    `仅在它不再回来时这样做。其数据源的计数将从账目中移除，缓冲中的 ${format.number(buffered)} 个事件只有在它恢复后才会写入 Kafka。`,
  );
  return (
    <Table.Tr style={{ whiteSpace: "nowrap" }}>
      <Table.Td miw={220}>
        <Group gap="xs">
          <b>{name}</b>
          {worker.is_this && <Badge variant="default">{t("this one", "当前节点")}</Badge>}
        </Group>
        <Troubles messages={problems} />
        {differences && <Troubles messages={[differs]} color="orange" />}
      </Table.Td>
      <Table.Td>
        <Group gap={6} wrap="nowrap">
          <Badge variant="light" color={color} miw="max-content">
            {label}
          </Badge>
          {isGone && <Forget name={`worker:${name}`} effect={forgetting} />}
        </Group>
      </Table.Td>
      <Table.Td title={format.time(worker.heard)}>{format.ago(worker.heard)}</Table.Td>
      <Table.Td title={format.time(worker.started)}>{format.ago(worker.started)}</Table.Td>
      <Table.Td>{worker.version}</Table.Td>
      <Table.Td c={buffered === 0 ? "dimmed" : isGone ? "red" : undefined}>{format.number(buffered)}</Table.Td>
      <Table.Td>
        <Group gap="xs" wrap="nowrap">
          <Progress w={80} value={(100 * tasks.length) / (total || 1)} aria-label={t("Share", "占比")} />
          <Text size="sm">{format.number(tasks.length)}</Text>
        </Group>
      </Table.Td>
      <Table.Td>{format.number(sum(tasks, ({ lag }) => lag))}</Table.Td>
    </Table.Tr>
  );
}

export function Workers({ workers, assignments }: Schemas["Cluster"]): ReactNode {
  const [t, shares] = [useT(), byWorker(assignments)];
  const heads = [
    t("Worker", "节点"),
    t("State", "状态"),
    t("Last heard", "最近联络"),
    t("Started", "启动时间"),
    t("Version", "版本"),
    t("In its buffer", "缓冲中"),
    t("Tasks", "任务"),
    t("Lag", "积压"),
  ];
  return (
    <Listing heads={heads} items={workers.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }))}>
      {(worker) => (
        <WorkerRow
          key={`${worker.name}/${worker.started}`}
          worker={worker}
          tasks={shares.get(worker.name) ?? []}
          total={assignments.length}
        />
      )}
    </Listing>
  );
}
