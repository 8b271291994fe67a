import type { UseQueryResult } from "@tanstack/react-query";
import { api, queryClient, type Schemas } from "../../api/client";
import { pathTo } from "../../components/events/links";
import type { Translate } from "../../language";

export type Agent = Schemas["EnrolledAgent"];

/** As often as an agent reports. */
const POLL_MS = 5000;

export function useAgents(): UseQueryResult<Agent[], unknown> {
  return api.useQuery("get", "/api/v1/agents", {}, { refetchInterval: POLL_MS });
}

export function useLabels(): UseQueryResult<Schemas["LabelVersion"][], unknown> {
  return api.useQuery("get", "/api/v1/labels", {}, { refetchInterval: POLL_MS });
}

/** Shows a version that was just published, without waiting for the next poll. */
export function rememberLabel(live: Schemas["LabelVersion"]): void {
  queryClient.setQueryData<Schemas["LabelVersion"][]>(
    api.queryOptions("get", "/api/v1/labels", {}).queryKey,
    (all = []) => [...all.filter(({ label }) => label !== live.label), live],
  );
}

export function labelPath(label: string): string {
  return pathTo("/labels", label);
}

export function withLabel(agents: Agent[], label: string): Agent[] {
  return agents.filter(({ report }) => report.labels?.includes(label));
}

/** The lower its rank, the more it needs a person. */
export function standingOf(agent: Agent, t: Translate): { rank: number; color: string; label: string } {
  const { problems = [], warnings = [] } = agent.report;
  if (agent.is_silent) return { rank: 0, color: "red", label: t("absent", "失联") };
  if (problems.length > 0) return { rank: 1, color: "red", label: t("has problems", "有故障") };
  if (warnings.length > 0) return { rank: 2, color: "yellow", label: t("warning", "警告") };
  if (!agent.heard) return { rank: 3, color: "gray", label: t("no report yet", "尚未汇报") };
  if (!agent.is_current) return { rank: 3, color: "blue", label: t("updating", "更新中") };
  return { rank: 4, color: "green", label: t("running", "运行中") };
}
