import { Group, Select, Switch, Table } from "@mantine/core";
import { useSetState } from "@mantine/hooks";
import type { ReactNode } from "react";
import type { Schemas } from "../../api/client";
import { useFormat } from "../../components/format";
import { Empty } from "../../components/states";
import { Troubles } from "../../components/Troubles";
import { useT } from "../../language";
import { Listing } from "../setup/editing/Listing";
import { isStuck } from "./tasks";

/** Every task, with those that do not run first. The rest keep their places unless asked, since lags change all the time. */
export function Partitions({ workers, assignments }: Schemas["Cluster"]): ReactNode {
  const [t, format] = [useT(), useFormat()];
  const [{ stage, worker, byLag }, set] = useSetState({ stage: "", worker: "", byLag: false });
  const shown = assignments
    .filter((task) => (!stage || task.stage === stage) && (!worker || task.worker === worker))
    .sort((a, b) => Number(isStuck(b)) - Number(isStuck(a)) || (byLag ? b.lag - a.lag : 0));
  const heads = [t("Stage", "阶段"), t("Topic", "主题"), t("Partition", "分区"), t("Worker", "节点"), t("Lag", "积压")];
  const filter = { searchable: true, clearable: true, clearButtonProps: { "aria-label": t("Clear", "清除") } };
  return (
    <>
      <Group gap="xs">
        <Select
          {...filter}
          aria-label={t("Stage", "阶段")}
          placeholder={t("All stages", "所有阶段")}
          data={[...new Set([stage, ...assignments.map((task) => task.stage)])].filter(Boolean).sort()}
          value={stage || null}
          onChange={(next) => set({ stage: next ?? "" })}
        />
        <Select
          {...filter}
          aria-label={t("Worker", "节点")}
          placeholder={t("All workers", "所有节点")}
          data={[...new Set([worker, ...workers.map(({ name }) => name)])].filter(Boolean).sort()}
          value={worker || null}
          onChange={(next) => set({ worker: next ?? "" })}
        />
        <Switch
          label={t("Most lag first", "按积压排序")}
          checked={byLag}
          onChange={(event) => set({ byLag: event.currentTarget.checked })}
        />
      </Group>
      {shown.length === 0 ? (
        <Empty title={t("No such partition", "没有符合条件的分区")} />
      ) : (
        <Listing key={`${stage}/${worker}/${byLag}`} heads={heads} items={shown} size={25}>
          {(task) => (
            <Table.Tr key={`${task.stage}/${task.topic}/${task.partition}`}>
              <Table.Td w="45%">
                {task.stage}
                {task.problem && <Troubles messages={[task.problem]} />}
              </Table.Td>
              <Table.Td>{task.topic}</Table.Td>
              <Table.Td>{task.partition}</Table.Td>
              <Table.Td c={task.worker ? undefined : "red"}>{task.worker ?? t("no worker", "未分配")}</Table.Td>
              <Table.Td c={task.lag > 0 ? undefined : "dimmed"}>{format.number(task.lag)}</Table.Td>
            </Table.Tr>
          )}
        </Listing>
      )}
    </>
  );
}
