import type { UseQueryResult } from "@tanstack/react-query";
import { useState } from "react";
import { api, type Schemas } from "../../api/client";

type Status = Schemas["Overview"];

const POLL_MS = 2000;
/** Rates are taken over several polls, since events come in batches. */
const WINDOW_MS = 10_000;
/** Where a topic is about to make its writers wait. */
export const NEARLY_FULL = 0.9;

/** The stage that takes what a cluster's worker has buffered to Kafka. */
const SHIP = "cluster:ship";

export function isCluster({ stages }: Status): boolean {
  return stages.some(({ name, state }) => name === SHIP && state !== "removed");
}

/** How fast a count of the status grows, by the second. Undefined until it has been seen twice. */
export type Rate = (count: (status: Status) => number | undefined) => number | undefined;

export function useStatus(): [UseQueryResult<Status, unknown>, Rate] {
  const query = api.useQuery("get", "/api/v1/status", {}, { refetchInterval: POLL_MS });
  const [polls, setPolls] = useState<Status[]>([]);
  const latest = query.data;
  const age = (poll: Status): number => Date.parse(latest?.time ?? poll.time) - Date.parse(poll.time);
  if (latest && latest !== polls.at(-1)) setPolls([...polls.filter((poll) => age(poll) <= WINDOW_MS), latest]);
  const rate: Rate = (count) => {
    const first = polls.find((poll) => count(poll) !== undefined);
    const [before, after] = [first && count(first), latest && count(latest)];
    if (query.error || !first || before === undefined || after === undefined || age(first) <= 0) return undefined;
    return (Math.max(0, after - before) * 1000) / age(first);
  };
  return [query, rate];
}

export function sum<T>(items: T[], value: (item: T) => number): number {
  return items.reduce((total, item) => total + value(item), 0);
}

/** One of a table's own counts in the ledger, such as `rows` or `failed`. */
export function tableCount(status: Status, table: string, outcome: string): number {
  return sum(status.stages, ({ name, writes, done, notes }) => {
    // The topic of a capture, of change messages or of a tenant gets all that its stage has done.
    const isWhole = outcome === "rows" && !/^(tables|flow):/.test(name) && name !== SHIP && writes.includes(table);
    return notes[`table/${table}/${outcome}`] ?? (isWhole ? done : 0);
  });
}

/** Without `SHIP`, whose offsets are those of one worker's buffer and not of the topic. */
export function readersOf({ readers }: Schemas["Topic"]): Schemas["Reader"][] {
  return readers.filter(({ group }) => group !== SHIP);
}

/** What each of a topic's groups has yet to read. */
export function lagsOf(topic: Schemas["Topic"]): Map<string, number> {
  const lags = new Map<string, number>();
  for (const { group, lag } of readersOf(topic)) lags.set(group, (lags.get(group) ?? 0) + lag);
  return lags;
}

export function topicRate(rate: Rate, { name, is_table, readers }: Schemas["Topic"]): number | undefined {
  if (is_table) return rate((status) => tableCount(status, name, "rows"));
  const reader = readers.find(({ group }) => group !== SHIP);
  // What a topic holds shrinks with retention, so a reader's view of its end is the better count.
  return rate((status) => {
    const topic = status.topics.find((own) => own.name === name);
    if (!reader) return topic?.items;
    const own = topic?.readers.filter(({ group }) => group === reader.group);
    return own?.length ? sum(own, ({ offset, lag }) => offset + lag) : undefined;
  });
}

/** Millrace's own topics, such as `_dead`. */
export function isInternal(topic: string): boolean {
  return topic.startsWith("_");
}
