import type { Schemas } from "../../api/client";
import { flowKeeping, flowOf, stagesOfFlow } from "../../components/events/flows";
import { partsOf, pathTo, stagePath } from "../../components/events/links";
import { isInternal, lagsOf, NEARLY_FULL, type Rate, sum, topicRate } from "../../components/events/status";

type Stage = Schemas["Stage"];

/** Worst first. */
const HEALTHS = ["failing", "waiting", "warning", "running", "finished", "stopped", "removed"] as const;
export type Health = (typeof HEALTHS)[number];

export interface Part {
  id: string;
  kind: "source" | "topic" | "table" | "flow" | "alerts" | "sink" | "stage";
  name: string;
  to: string;
  health: Health;
  troubles: string[];
  rate?: number;
  /** Nothing waits before a source. */
  lag?: number;
  firing?: number;
}

export interface Pipeline {
  parts: Map<string, Part>;
  links: [from: string, to: string][];
}

const ALERTS = "alerts";
const PLUMBING_TOPICS = ["_matches", "_deliveries", "_alerts"];

export function healthOf({ state, troubles, balanced }: Pick<Stage, "state" | "troubles" | "balanced">): Health {
  const health = HEALTHS.find((own) => own === state) ?? "running";
  return health === "running" && (troubles.length > 0 || !balanced) ? "warning" : health;
}

export function isUnwell(health: Health): boolean {
  return HEALTHS.indexOf(health) < HEALTHS.indexOf("running");
}

export function isPlumbing(stage: Stage): boolean {
  return ["alerting", "cluster"].includes(partsOf(stage.name)[0]);
}

function stateOf(stages: Stage[]): Pick<Part, "health" | "troubles" | "lag"> {
  return {
    health: HEALTHS.find((health) => stages.some((stage) => healthOf(stage) === health)) ?? "running",
    troubles: stages.flatMap(({ troubles }) => troubles),
    lag: sum(stages, ({ pending }) => pending),
  };
}

/** The pipeline as a person thinks of it: a table is one part with the stages that fill it, as is a flow, and all alerts. */
export function pipelineOf(status: Schemas["Overview"], rate: Rate, firing: number): Pipeline {
  const stages = status.stages.filter(({ state }) => state !== "removed");
  const ofKind = (kind: string): Stage[] => stages.filter(({ name }) => partsOf(name)[0] === kind);
  const doneRate = (own: Stage[]): number | undefined =>
    rate((poll) => {
      const found = poll.stages.filter(({ name }) => own.some((stage) => stage.name === name));
      return found.length === own.length ? sum(found, ({ done }) => done) : undefined;
    });
  const [parts, links]: [Part[], Pipeline["links"]] = [[], []];
  const idOf = (topic: string): string => (PLUMBING_TOPICS.includes(topic) ? ALERTS : `topic:${topic}`);

  for (const stage of stages) {
    const [[kind, name], reads, writes] = [partsOf(stage.name), stage.reads.map(idOf), stage.writes.map(idOf)];
    if (kind === "flow") continue;
    if (kind === "tables" || kind === "alerts") {
      for (const from of reads) for (const to of writes) links.push([from, to]);
      continue;
    }
    if (isPlumbing(stage) ? !isUnwell(healthOf(stage)) : kind === "" && reads.length + writes.length === 0) continue;
    const [id, isEnd] = [`stage:${stage.name}`, kind === "source" || kind === "sink"];
    parts.push({
      id,
      kind: kind === "source" || kind === "sink" ? kind : "stage",
      name: isEnd ? name : stage.name,
      to: stagePath(stage.name) ?? "/topics",
      rate: doneRate([stage]),
      ...stateOf([stage]),
      ...(kind === "source" && { lag: undefined }),
    });
    if (kind === "cluster") continue;
    for (const from of isPlumbing(stage) ? [ALERTS] : reads) links.push([from, id]);
    for (const to of isPlumbing(stage) ? [] : writes) links.push([id, to]);
  }

  const flows = new Set(stages.flatMap(({ name }) => flowOf(name) ?? []));
  for (const name of flows) {
    const [id, own] = [`flow:${name}`, stagesOfFlow(status, name)];
    const readers = own.filter(({ reads }) => !reads.some(flowKeeping));
    parts.push({ id, kind: "flow", name, to: pathTo("/flows", name), rate: doneRate(readers), ...stateOf(own) });
    for (const from of readers.flatMap(({ reads }) => reads)) links.push([idOf(from), id]);
    links.push([id, idOf(name)]);
  }

  for (const topic of status.topics.filter(({ removed }) => !removed)) {
    const { name, is_table, fullness } = topic;
    const [id, isFull] = [`topic:${name}`, fullness >= NEARLY_FULL];
    if (PLUMBING_TOPICS.includes(name) && isFull) links.push([ALERTS, id]);
    if (isInternal(name) && !links.some((link) => link.includes(id))) continue;
    const rules = ofKind("tables").filter(({ writes }) => writes.includes(name));
    const state = stateOf(rules);
    parts.push({
      id,
      kind: is_table ? "table" : "topic",
      name,
      // Other topics of rows may hold several tables, or none yet.
      to: pathTo(is_table && (rules.length > 0 || flows.has(name)) ? "/tables" : "/topics", name),
      rate: topicRate(rate, topic),
      troubles: state.troubles,
      health: isFull && !isUnwell(state.health) ? "warning" : state.health,
      lag: is_table ? state.lag : Math.max(0, ...lagsOf(topic).values()),
    });
  }

  if (links.some((link) => link.includes(ALERTS))) {
    const state = stateOf([...ofKind("alerts"), ...ofKind("alerting")]);
    const rate = doneRate(ofKind("alerts"));
    parts.push({ id: ALERTS, kind: "alerts", name: "", to: "/alerts", rate, firing, ...state });
  }

  const byId = new Map(parts.map((part) => [part.id, part]));
  const drawn = links.filter(([from, to]) => from !== to && byId.has(from) && byId.has(to));
  return { parts: byId, links: [...new Map(drawn.map((link) => [JSON.stringify(link), link])).values()] };
}
