import { flowOf } from "./flows";

/** A path of the console that ends in a name. */
export function pathTo(base: string, name: string): string {
  return `${base}/${encodeURIComponent(name)}`;
}

export function newTablePath(topic: string): string {
  return `/rules?${new URLSearchParams({ topic })}`;
}

export function newAlertPath(from: string): string {
  return `/alert-rules?${new URLSearchParams({ from })}`;
}

/** Splits `source:app` into its kind and its own name. */
export function partsOf(stage: string): [kind: string, name: string] {
  const at = stage.indexOf(":");
  return at < 0 ? ["", stage] : [stage.slice(0, at), stage.slice(at + 1)];
}

/** The page that says most about a stage, if there is one. */
export function stagePath(stage: string): string | undefined {
  const [kind, name] = partsOf(stage);
  if (kind === "source" || kind === "sink") return pathTo(`/setup/${kind}s`, name);
  if (kind === "alerts" || kind === "alerting") return "/alerts";
  if (kind === "changes") return pathTo("/setup/changes", name);
  if (kind === "flow") return pathTo("/flows", flowOf(stage) ?? name);
  if (kind === "tenant") return "/tenants";
  if (kind === "cluster") return "/cluster";
  return kind === "tables" ? "/tables" : undefined;
}
