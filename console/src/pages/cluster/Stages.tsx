import { Anchor, Badge, Group, Table } from "@mantine/core";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { stagePath } from "../../components/events/links";
import { sum } from "../../components/events/status";
import { useFormat } from "../../components/format";
import { useT } from "../../language";
import { Listing } from "../setup/editing/Listing";
import { byWorker, groupBy, type Task } from "./tasks";

function StageRow({ stage, tasks }: { stage: string; tasks: Task[] }): ReactNode {
  const [t, format, to] = [useT(), useFormat(), stagePath(stage)];
  const [lag, failing] = [sum(tasks, (task) => task.lag), tasks.filter(({ problem }) => problem).length];
  return (
    <Table.Tr>
      <Table.Td>
        {to ? (
          <Anchor component={Link} to={to} size="sm">
            {stage}
          </Anchor>
        ) : (
          stage
        )}
      </Table.Td>
      <Table.Td>{format.number(tasks.length)}</Table.Td>
      <Table.Td>
        <Group gap={4}>
          {[...byWorker(tasks)]
            .sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }))
            .map(([worker, own]) => (
              <Badge key={worker} variant={worker ? "default" : "light"} color="red" tt="none" fw={500}>
                {worker || t("no worker", "未分配")} × {own.length}
              </Badge>
            ))}
        </Group>
      </Table.Td>
      <Table.Td c={failing > 0 ? "red" : "dimmed"}>{format.number(failing)}</Table.Td>
      <Table.Td c={lag > 0 ? undefined : "dimmed"}>{format.number(lag)}</Table.Td>
    </Table.Tr>
  );
}

/** How each stage's partitions divide among the workers. */
export function Stages({ assignments }: Schemas["Cluster"]): ReactNode {
  const t = useT();
  const heads = [
    t("Stage", "阶段"),
    t("Partitions", "分区数"),
    t("Run by", "所在节点"),
    t("With a problem", "有故障"),
    t("Lag", "积压"),
  ];
  return (
    <Listing heads={heads} items={[...groupBy(assignments, ({ stage }) => stage)]}>
      {([stage, tasks]) => <StageRow key={stage} stage={stage} tasks={tasks} />}
    </Listing>
  );
}
