import { Drawer, Stack, Table, Text } from "@mantine/core";
import type { ReactNode } from "react";
import { useFormat } from "../../components/format";
import { Empty } from "../../components/states";
import { useT } from "../../language";
import { looksOf } from "../overview/health";
import { healthOf } from "../overview/pipeline";
import { Listing } from "../setup/editing/Listing";
import type { Agent } from "./fleet";

/** An agent's ledger, as of its last report. */
export function AgentStages({ agent, onClose }: { agent: Agent; onClose: () => void }): ReactNode {
  const [t, format, { stages = [] }] = [useT(), useFormat(), agent.report];
  const heads = [
    t("Stage", "阶段"),
    t("State", "状态"),
    t("In", "流入"),
    t("Pending", "待处理"),
    t("Dead", "死信"),
    t("Lost", "丢失"),
  ];
  return (
    <Drawer
      opened
      onClose={onClose}
      position="right"
      size="xl"
      title={agent.name}
      closeButtonProps={{ "aria-label": t("Close", "关闭") }}
    >
      <Stack>
        <Text size="sm" c="dimmed">
          {t("Enrolled", "注册于")} {format.time(agent.enrolled)}
          {agent.heard && ` · ${t("as reported at", "汇报于")} ${format.time(agent.heard)}`}
        </Text>
        {stages.length === 0 ? (
          <Empty title={t("No stage runs yet", "还没有运行的阶段")} />
        ) : (
          <Listing heads={heads} items={stages}>
            {({ name, state = "", in: taken = 0, pending = 0, dead = 0, lost = 0 }) => (
              <Table.Tr key={name}>
                <Table.Td>{name}</Table.Td>
                <Table.Td>{looksOf(healthOf({ state, troubles: [], balanced: true }), t)[1]}</Table.Td>
                <Table.Td>{format.number(taken)}</Table.Td>
                <Table.Td>{format.number(pending)}</Table.Td>
                <Table.Td c={dead > 0 ? "red" : "dimmed"}>{format.number(dead)}</Table.Td>
                <Table.Td c={lost > 0 ? "red" : "dimmed"}>{format.number(lost)}</Table.Td>
              </Table.Tr>
            )}
          </Listing>
        )}
      </Stack>
    </Drawer>
  );
}
