import { isEmpty, isOptions } from "../editing/body";

/** The part of JSON Schema that the server's uses. */
export interface Schema {
  $ref?: string;
  $defs?: Record<string, Schema>;
  type?: string | string[];
  title?: string;
  description?: string;
  format?: string;
  const?: unknown;
  enum?: unknown[];
  oneOf?: Schema[];
  anyOf?: Schema[];
  items?: Schema;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  required?: string[];
}

export interface Member {
  key: string;
  help: string;
  required: boolean;
  shape: Shape;
}

export interface Struct {
  kind: "struct";
  members: Member[];
}

/** Which input a value gets. */
export type Shape =
  | { kind: "text"; format?: string; takesInteger: boolean }
  | { kind: "number"; isWhole: boolean }
  | { kind: "boolean" }
  | { kind: "choice"; choices: { value: string; help: string }[] }
  | { kind: "list"; item: Shape }
  | { kind: "map" }
  | { kind: "either"; short: Shape; full: Struct }
  /** `each` has the options of every entry, in a map by name. */
  | { kind: "yaml"; each?: Member[] }
  | Struct;

export interface Variant {
  /** Undefined in a section that has no types. */
  type: string | undefined;
  about: string;
  members: Member[];
}

const DEPTH_MAX = 8;

/** All that a schema allows but null, without references and unions. */
function alternatives(root: Schema, schema: Schema): Schema[] {
  if (schema.$ref) return alternatives(root, root.$defs?.[schema.$ref.split("/").pop() ?? ""] ?? {});
  const union = schema.oneOf ?? schema.anyOf;
  return union ? union.flatMap((own) => alternatives(root, own)) : schema.type === "null" ? [] : [schema];
}

function membersOf(root: Schema, schema: Schema, depth: number): Member[] {
  return Object.entries(schema.properties ?? {})
    .filter(([, own]) => own.const === undefined)
    .map(([key, own]) => ({
      key,
      help: own.description ?? "",
      required: schema.required?.includes(key) ?? false,
      shape: shapeOf(root, own, depth + 1),
    }));
}

function scalarOf(options: Schema[]): Shape {
  if (options.length > 0 && options.every((own) => own.enum || own.const !== undefined)) {
    const choices = options.flatMap((own) =>
      (own.enum ?? [own.const]).map((value) => ({
        value: String(value),
        help: own.enum ? "" : (own.description ?? ""),
      })),
    );
    return { kind: "choice", choices };
  }
  const types = options.flatMap((own) => own.type ?? []);
  if (types.includes("string")) {
    return { kind: "text", format: options[0]?.format, takesInteger: types.includes("integer") };
  }
  if (types.includes("boolean")) return { kind: "boolean" };
  if (types.includes("integer") || types.includes("number")) {
    return { kind: "number", isWhole: !types.includes("number") };
  }
  return { kind: "yaml" };
}

function shapeOf(root: Schema, schema: Schema, depth: number): Shape {
  if (depth > DEPTH_MAX) return { kind: "yaml" };
  const options = alternatives(root, schema);
  const items = options.find((own) => own.type === "array")?.items;
  if (items) {
    const item = shapeOf(root, items, depth + 1);
    return item.kind === "yaml" ? item : { kind: "list", item };
  }
  const [object, ...others] = options.filter((own) => own.type === "object");
  const scalars = options.filter((own) => own.type !== "object");
  if (!object) return scalarOf(scalars);
  if (others.length > 0) return { kind: "yaml" };
  if (object.properties) {
    const full: Struct = { kind: "struct", members: membersOf(root, object, depth) };
    return scalars.length > 0 ? { kind: "either", short: scalarOf(scalars), full } : full;
  }
  const values = object.additionalProperties;
  const entry = typeof values === "object" ? shapeOf(root, values, depth + 1) : undefined;
  if (entry?.kind === "struct") return { kind: "yaml", each: entry.members };
  const isPlain = entry?.kind === "text" || entry?.kind === "choice";
  return { kind: isPlain && scalars.length === 0 ? "map" : "yaml" };
}

/** The types of a section's definitions, each with its options. */
export function variantsOf(root: Schema, section: string): Variant[] {
  const schema = root.properties?.[section]?.additionalProperties;
  return (typeof schema === "object" ? alternatives(root, schema) : []).map((own) => ({
    type: own.properties?.type?.const === undefined ? undefined : own.title,
    about: own.description ?? "",
    members: membersOf(root, own, 0),
  }));
}

/** Whether the shape's input can show this value. If not, it is edited as YAML, so that nothing is lost. */
export function fits(shape: Shape, value: unknown): boolean {
  if (isEmpty(value)) return true;
  switch (shape.kind) {
    case "text":
    case "choice":
      return typeof value !== "object";
    case "number":
      return typeof value === "number";
    case "boolean":
      return typeof value === "boolean";
    case "list":
      return [value].flat().every((item) => fits(shape.item, item));
    case "map":
      return isOptions(value) && Object.values(value).every((own) => typeof own !== "object");
    case "struct":
      return isOptions(value);
    case "either":
      return isOptions(value) || fits(shape.short, value);
    case "yaml":
      return true;
  }
}
