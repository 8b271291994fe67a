import type { Schemas } from "../../api/client";
import { stagesOfFlow } from "../../components/events/flows";
import { sum, tableCount } from "../../components/events/status";

/** Worst first. */
const STATES = ["failing", "waiting", "running", "finished"];

export interface Progress {
  /** All of its stages as one. Undefined if it does not run. */
  stage?: Pick<Schemas["Stage"], "state" | "troubles">;
  rows: number;
  pending: number;
  dead: number;
  /** They are among the dead. */
  late: number;
}

export function progressOf(status: Schemas["Overview"] | undefined, flow: string): Progress {
  const stages = stagesOfFlow(status, flow);
  const state = STATES.find((own) => stages.some((stage) => stage.state === own));
  const noted = (note: string): number => sum(stages, ({ notes }) => notes[note] ?? 0);
  return {
    stage: state ? { state, troubles: stages.flatMap(({ troubles }) => troubles) } : undefined,
    rows: status ? tableCount(status, flow, "rows") : 0,
    pending: sum(stages, ({ pending }) => pending),
    dead: sum(stages, ({ dead }) => dead) + noted("results that went to _dead"),
    late: noted("late rows"),
  };
}
