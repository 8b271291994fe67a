import { Button, Group, Text } from "@mantine/core";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import { useMay } from "../../api/session";
import { SearchBox } from "../../components/events/SearchBox";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { AgentTable } from "./AgentTable";
import { type Agent, standingOf, useAgents } from "./fleet";

function Found({ agents }: { agents: Agent[] }): ReactNode {
  const [t, [search, setSearch], counts] = [useT(), useState(""), new Map<string, number>()];
  for (const { label } of agents.map((agent) => standingOf(agent, t)).sort((a, b) => a.rank - b.rank)) {
    counts.set(label, (counts.get(label) ?? 0) + 1);
  }
  const shown = agents.filter(({ name, address, report: { version, labels, problems, warnings } }) =>
    [name, address, version, labels, problems, warnings].join("\n").toLowerCase().includes(search.trim().toLowerCase()),
  );
  return (
    <>
      <Group justify="space-between">
        <SearchBox onSearch={setSearch} />
        <Text size="sm" c="dimmed">
          {[...counts].map(([label, count]) => `${label}: ${count}`).join(" · ")}
        </Text>
      </Group>
      {shown.length === 0 ? <Empty title={t("No agent matches", "没有匹配的采集端")} /> : <AgentTable agents={shown} />}
    </>
  );
}

export function AgentList(): ReactNode {
  const [t, isAdmin, query] = [useT(), useMay("admin"), useAgents()];
  const none = (
    <Empty
      title={t("No agent has enrolled", "还没有注册的采集端")}
      hint={t("An agent enrols with a token that an admin makes.", "采集端使用管理员创建的令牌注册。")}
      action={
        isAdmin && (
          <Button component={Link} to="/agents/tokens">
            {t("Enrol an agent", "注册采集端")}
          </Button>
        )
      }
    />
  );
  return <Loaded query={query}>{(agents) => (agents.length === 0 ? none : <Found agents={agents} />)}</Loaded>;
}
