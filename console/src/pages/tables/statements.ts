import { useSamples } from "../../api/samples";
import { asOptions } from "../setup/editing/body";

function parsed(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    // It was cut.
    return undefined;
  }
}

/** By version, the DDL that changed a captured table, as far as `_notices` still holds it. */
export function useStatements(table: string): Map<unknown, string> {
  const isCaptured = table.includes(".");
  const search = `"table":${JSON.stringify(table.slice(table.indexOf(".") + 1))}`;
  const { data } = useSamples({ topic: "_notices" }, { search, limit: 1000, length: 1 << 20 }, isCaptured);
  const statements = new Map<unknown, string>();
  for (const { text } of data?.events ?? []) {
    const { type, payload } = asOptions(parsed(text));
    const { schema, table: own, version, ddl } = asOptions(payload);
    if (type === "G_META_SYNC_WARNING" && `${schema}.${own}` === table && typeof ddl === "string") {
      statements.set(version, ddl);
    }
  }
  return statements;
}
