import { api } from "../../../api/client";
import { flowKeeping } from "../../../components/events/flows";

/** The names of a section's published definitions. */
export function useNames(section: string): string[] {
  const { data = [] } = api.useQuery("get", "/api/v1/definitions", { params: { query: { section } } });
  return data.filter(({ body }) => body != null).map(({ name }) => name);
}

/** The topics and tables that can be read, with Millrace's own last. */
export function useTopicNames(): string[] {
  const { data } = api.useQuery("get", "/api/v1/status");
  const names = (data?.topics ?? [])
    .filter(({ name, removed }) => !removed && !flowKeeping(name))
    .map(({ name }) => name);
  return names.toSorted((one, other) => Number(one.startsWith("_")) - Number(other.startsWith("_")));
}
