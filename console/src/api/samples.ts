import { type UseQueryResult, useQuery } from "@tanstack/react-query";
import { client, type Schemas } from "./client";
import type { operations } from "./schema";

/** Where events are read. With `tenant`, `topic` is the name of a table that it is granted. */
export interface Origin {
  topic: string;
  tenant?: string;
}

type Sampling = operations["sample_granted"]["parameters"]["query"];

/** The newest events. They are not kept once nothing shows them. */
export function useSamples(
  { topic, tenant }: Origin,
  query: Sampling,
  enabled = true,
): UseQueryResult<Schemas["Samples"]> {
  return useQuery({
    queryKey: ["samples", topic, tenant, query],
    queryFn: async ({ signal }) => {
      const { data, error } = await (tenant === undefined
        ? client.GET("/api/v1/topics/{name}/events", { params: { path: { name: topic }, query }, signal })
        : client.GET("/api/v1/tenants/{name}/tables/{table}/events", {
            params: { path: { name: tenant, table: topic }, query },
            signal,
          }));
      if (!data) throw error;
      return data;
    },
    enabled,
    gcTime: 0,
    refetchOnWindowFocus: false,
  });
}
