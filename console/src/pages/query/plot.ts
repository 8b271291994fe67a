import { isNumeric } from "../../components/events/columns";
import type { Answer } from "../../components/sql/answer";
import { COLORS } from "../tables/colors";

/** Columns, by their places in the answer, since their names may repeat. */
export interface Axes {
  x: number;
  values: number[];
  /** Each of its values gets series of its own. */
  split?: number;
}

export interface Plot {
  /** `x` is then in milliseconds, and otherwise a category. */
  isTimed: boolean;
  points: Record<string, string | number>[];
  series: { name: string; label: string; color: string }[];
  /** Some rows had the same point and series. */
  isSummed: boolean;
  allPoints: number;
  allSeries: number;
}

const TIMES_MAX = 2000;
const CATEGORIES_MAX = 60;

function isTime(type: string | undefined): boolean {
  return type === "datetime" || type === "date";
}

export function placesOf({ columns }: Answer, fits: (type: string) => boolean): number[] {
  return columns.flatMap(({ type }, at) => (fits(type) ? at : []));
}

export function guessAxes(answer: Answer): Axes {
  const { columns, rows } = answer;
  const [numbers, texts] = [placesOf(answer, isNumeric), placesOf(answer, (type) => type === "string")];
  const x = placesOf(answer, isTime)[0] ?? placesOf(answer, (type) => !isNumeric(type))[0] ?? 0;
  const others = numbers.filter((at) => at !== x && columns[at]?.name !== "_seq");
  const distinct = (at: number): number => new Set(rows.map((row) => row[at])).size;
  const split = distinct(x) < rows.length ? texts.find((at) => at !== x && distinct(at) > 1) : undefined;
  return { x, values: others.length > 0 ? others : numbers, split };
}

export function plotOf({ columns, rows }: Answer, { x, values, split }: Axes): Plot {
  const isTimed = isTime(columns[x]?.type);
  const [points, places] = [new Map<string | number, Record<string, number>>(), new Map<string, number>()];
  let isSummed = false;
  for (const row of rows) {
    const key = isTimed ? Date.parse(row[x] ?? "") : (row[x] ?? "null");
    if (Number.isNaN(key)) continue;
    const point = points.get(key) ?? {};
    points.set(key, point);
    for (const at of values) {
      const [value, column] = [Number(row[at] ?? Number.NaN), columns[at]?.name ?? ""];
      if (!Number.isFinite(value)) continue;
      const part = split === undefined ? [] : [row[split] ?? "null"];
      const label = (part.length > 0 && values.length === 1 ? part : [...part, column]).join(" · ");
      const place = places.get(label) ?? places.size;
      places.set(label, place);
      if (place >= COLORS.length) continue;
      // A series is named by its place, since the charts read a dot in a name as a path.
      const before = point[`s${place}`];
      isSummed ||= before !== undefined;
      point[`s${place}`] = (before ?? 0) + value;
    }
  }
  const all = [...points].map(([key, point]) => ({ ...point, x: key }));
  const labels = [...places.keys()];
  return {
    isTimed,
    points: isTimed ? all.sort((a, b) => Number(a.x) - Number(b.x)).slice(-TIMES_MAX) : all.slice(0, CATEGORIES_MAX),
    series: COLORS.slice(0, places.size).map((color, at) => ({
      name: `s${at}`,
      label: labels[at]?.slice(0, 60) || "–",
      color,
    })),
    isSummed,
    allPoints: all.length,
    allSeries: places.size,
  };
}
