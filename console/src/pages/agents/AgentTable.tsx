import { Anchor, Badge, Button, Group, Table, Text } from "@mantine/core";
import { useDisclosure } from "@mantine/hooks";
import type { ReactNode } from "react";
import { Link } from "react-router";
import { api } from "../../api/client";
import { useMay } from "../../api/session";
import { useFormat } from "../../components/format";
import { Troubles } from "../../components/Troubles";
import { useT } from "../../language";
import { useConfirm } from "../setup/editing/confirm";
import { Listing } from "../setup/editing/Listing";
import { AgentStages } from "./AgentStages";
import { type Agent, labelPath, standingOf } from "./fleet";

/** A stage that has caught up still says so only now and then. */
const BEHIND_SHOWN_MS = 10_000;

function Lag({ report: { pending = 0, unread_bytes = 0, behind = 0 } }: Pick<Agent, "report">): ReactNode {
  const [t, format] = [useT(), useFormat()];
  const [unread, span] = [format.bytes(unread_bytes), format.duration(behind)];
  return (
    <>
      {format.number(pending)}
      <Text size="xs" c="dimmed">
        {[
          unread_bytes > 0 && t(`${unread} unread`, `${unread} 未读`),
          behind >= BEHIND_SHOWN_MS && t(`${span} behind`, `落后 ${span}`),
        ]
          .filter(Boolean)
          .join(" · ")}
      </Text>
    </>
  );
}

function Remove({ name }: { name: string }): ReactNode {
  const [t, confirm, remove] = [useT(), useConfirm(), api.useMutation("delete", "/api/v1/agents/{name}")];
  const ask = (): void =>
    confirm({
      title: t(`Remove ${name}?`, `移除 ${name}？`),
      text: t(
        "If it still runs, it keeps its pipeline, and enrols again unless its token is revoked or has expired.",
        "如果它仍在运行，会保留现有管道；只要令牌未吊销或过期，它会再次注册。",
      ),
      verb: t("Remove", "移除"),
      onConfirm: () => remove.mutate({ params: { path: { name } } }),
    });
  return (
    <Button size="compact-sm" variant="subtle" color="red" c="red" loading={remove.isPending} onClick={ask}>
      {t("Remove", "移除")}
    </Button>
  );
}

function AgentRow({ agent }: { agent: Agent }): ReactNode {
  const [t, format, isAdmin, { name, heard, report }] = [useT(), useFormat(), useMay("admin"), agent];
  const [{ color, label }, [opened, { open, close }]] = [standingOf(agent, t), useDisclosure()];
  return (
    <Table.Tr style={{ verticalAlign: "top" }}>
      <Table.Td w="40%">
        <Anchor component="button" size="sm" fw={600} onClick={open}>
          {name}
        </Anchor>{" "}
        <Text span size="xs" c="dimmed">
          {agent.address}
        </Text>
        <Troubles messages={report.problems} />
        <Troubles messages={report.warnings} color="orange" />
        {opened && <AgentStages agent={agent} onClose={close} />}
      </Table.Td>
      <Table.Td>
        <Badge variant="light" color={color} miw="max-content">
          {label}
        </Badge>
      </Table.Td>
      <Table.Td>
        <Group gap="2px 12px">
          {[...new Set(report.labels)].map((own) => (
            <Anchor key={own} component={Link} to={labelPath(own)} size="sm">
              {own}
              {report.runs?.[own] && ` v${report.runs[own]}`}
            </Anchor>
          ))}
        </Group>
      </Table.Td>
      <Table.Td>{heard ? <Lag report={report} /> : "–"}</Table.Td>
      <Table.Td title={heard ? format.time(heard) : undefined}>
        {heard ? format.ago(heard) : t("never", "从未")}
      </Table.Td>
      <Table.Td>{report.version}</Table.Td>
      <Table.Td ta="right">{isAdmin && <Remove name={name} />}</Table.Td>
    </Table.Tr>
  );
}

/** Those that need a person come first. */
export function AgentTable({ agents }: { agents: Agent[] }): ReactNode {
  const t = useT();
  const heads = [
    t("Agent", "采集端"),
    t("State", "状态"),
    t("Labels", "标签"),
    t("Lag", "积压"),
    t("Last heard", "最近联络"),
    t("Version", "版本"),
    "",
  ];
  return (
    <Listing heads={heads} items={agents.toSorted((a, b) => standingOf(a, t).rank - standingOf(b, t).rank)}>
      {(agent) => <AgentRow key={agent.name} agent={agent} />}
    </Listing>
  );
}
