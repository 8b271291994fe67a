import type { Schemas } from "../../api/client";

/** What the topic between a flow's readers and its windows, join or sequence begins with. */
const KEYED = "_flow.";

/** The flow that a stage `flow:NAME` or `flow:NAME@TOPIC` belongs to. */
export function flowOf(stage: string): string | undefined {
  return /^flow:([^@]+)/.exec(stage)?.[1];
}

/** The flow whose own internal topic this is. */
export function flowKeeping(topic: string): string | undefined {
  return topic.startsWith(KEYED) ? topic.slice(KEYED.length) : undefined;
}

export function stagesOfFlow(status: Schemas["Overview"] | undefined, flow: string): Schemas["Stage"][] {
  return status?.stages.filter(({ name, state }) => state !== "removed" && flowOf(name) === flow) ?? [];
}
