import { useDocumentVisibility } from "@mantine/hooks";
import { useEffect, useEffectEvent, useState } from "react";
import type { Schemas } from "./client";
import type { Origin } from "./samples";

const RETRY_MS = 3000;

function pathOf({ topic, tenant }: Origin): string {
  const name = encodeURIComponent(topic);
  return tenant === undefined ? `topics/${name}` : `tenants/${encodeURIComponent(tenant)}/tables/${name}`;
}

/** Calls `onPage` with what arrives in a topic, unless that is null. Returns whether it is connected. */
export function useTail(origin: Origin | null, search: string, onPage: (page: Schemas["TailPage"]) => void): boolean {
  const [isLive, setLive] = useState(false);
  const handle = useEffectEvent(onPage);
  // A browser has six connections to a server for all of its tabs, so a hidden one holds none.
  const isHidden = useDocumentVisibility() === "hidden";
  const path = origin && pathOf(origin);
  useEffect(() => {
    if (path === null || isHidden) return;
    let source: EventSource;
    let retry: number | undefined;
    const open = (): void => {
      source = new EventSource(`/api/v1/${path}/tail?${new URLSearchParams({ search })}`);
      source.onmessage = (message: MessageEvent<string>) => {
        setLive(true);
        handle(JSON.parse(message.data) as Schemas["TailPage"]);
      };
      // A browser reconnects by itself, unless the server has answered with an error.
      source.onerror = () => {
        setLive(false);
        if (source.readyState === EventSource.CLOSED) retry = window.setTimeout(open, RETRY_MS);
      };
    };
    open();
    return () => {
      window.clearTimeout(retry);
      source.close();
      setLive(false);
    };
  }, [path, search, isHidden]);
  return isLive;
}
