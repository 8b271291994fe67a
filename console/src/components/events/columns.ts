import type { Schemas } from "../../api/client";

/** A change's operation, the schema's columns, and then any others that these rows have, as from an older version. */
export function columnsOf(schema: Schemas["Column"][], rows: Schemas["Sample"][]): Schemas["Column"][] {
  const names = new Set(rows.flatMap(({ values }) => values.map(([name]) => name ?? "")));
  const known = [{ name: "_op", type: "" }, ...schema].filter(({ name }) => names.has(name));
  for (const { name } of known) names.delete(name);
  return [...known, ...[...names].sort().map((name) => ({ name, type: "" }))];
}

export function cellsOf(row: Schemas["Sample"], columns: Schemas["Column"][]): (string | null)[] {
  const values = new Map(row.values.map(([name, value]) => [name, value]));
  return columns.map(({ name }) => values.get(name) ?? null);
}

export function isNumeric(type: string): boolean {
  return ["long", "double", "decimal"].includes(type);
}
