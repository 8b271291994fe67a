import type { Schemas } from "../../api/client";

/** A stage on one partition. */
export type Task = Schemas["Assignment"];

/** In the order in which the keys first occur. */
export function groupBy(tasks: Task[], keyOf: (task: Task) => string): Map<string, Task[]> {
  const groups = new Map<string, Task[]>();
  for (const task of tasks) {
    const group = groups.get(keyOf(task)) ?? [];
    groups.set(keyOf(task), group);
    group.push(task);
  }
  return groups;
}

/** Those that no worker has are under the empty name. */
export function byWorker(tasks: Task[]): Map<string, Task[]> {
  return groupBy(tasks, ({ worker }) => worker ?? "");
}

export function isStuck({ worker, problem }: Task): boolean {
  return !worker || Boolean(problem);
}
