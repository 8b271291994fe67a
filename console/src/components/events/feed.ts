import { useEffect, useEffectEvent, useState } from "react";
import type { Schemas } from "../../api/client";
import { type Origin, useSamples } from "../../api/samples";
import { useTail } from "../../api/tail";

export const BUFFER_MAX = 300;

export interface Entry extends Readonly<Schemas["Sample"]> {
  key: string;
  /** How many rows follow it at the same offset. The server keeps the last ones, so this is the same in every answer. */
  fromEnd: number;
}

export interface Feed {
  /** Newest first. Undefined until something is known. */
  data: Entry[] | undefined;
  error: unknown;
  refetch: () => unknown;
  isLive: boolean;
  /** Some arrived too fast to be shown. */
  hasSkipped: boolean;
  /** A search stopped before it had reached the topic's beginning. */
  isPartial: boolean;
}

/** A change's operation becomes its first value. */
function valuesOf({ operation, values }: Schemas["Sample"]): Entry["values"] {
  return operation ? [["_op", operation], ...values] : values;
}

function merge(known: Entry[], samples: Schemas["Sample"][]): Entry[] {
  const [entries, seen] = [new Map(known.map((entry) => [entry.key, entry])), new Map<string, number>()];
  for (const sample of samples.toReversed()) {
    const place = `${sample.partition}/${sample.offset}`;
    const fromEnd = seen.get(place) ?? 0;
    const key = `${place}/${fromEnd}`;
    seen.set(place, fromEnd + 1);
    if (!entries.has(key)) entries.set(key, { ...sample, values: valuesOf(sample), key, fromEnd });
  }
  const all = [...entries.values()];
  // Offsets give no order between partitions.
  const isMixed = all.some(({ partition }) => partition !== all[0]?.partition);
  const byTime = (a: Entry, b: Entry): number => (isMixed ? Date.parse(b.time) - Date.parse(a.time) : 0);
  return all.sort((a, b) => byTime(a, b) || b.offset - a.offset || a.fromEnd - b.fromEnd).slice(0, BUFFER_MAX);
}

/** A topic's newest events, and then those that arrive. Its component needs a `key` of the topic and the search. */
export function useFeed(origin: Origin, search: string): Feed {
  const [entries, setEntries] = useState<Entry[]>();
  const [hasSkipped, setSkipped] = useState(false);
  const recent = useSamples(origin, { search, limit: 100 });
  const isLive = useTail(origin, search, ({ events, skipped }) => {
    if (events.length > 0) setEntries((known = []) => merge(known, events));
    if (skipped) setSkipped(true);
  });
  const events = recent.data?.events;
  useEffect(() => {
    if (events) setEntries((known = []) => merge(known, events));
  }, [events]);
  // What arrived between the first answer and the start of the tail is in neither, so it is asked for once more.
  const closeGap = useEffectEvent(() => void recent.refetch());
  const isReady = isLive && recent.isFetched;
  useEffect(() => {
    if (isReady) closeGap();
  }, [isReady]);
  const isPartial = recent.data?.complete === false;
  return { data: entries, error: recent.error, refetch: recent.refetch, isLive, hasSkipped, isPartial };
}
