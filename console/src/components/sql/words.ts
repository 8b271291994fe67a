/** What the editor colours, and what a name must be quoted to be. */
export const KEYWORDS =
  `all and any array as asc between both by case cast cross current_date current_time current_timestamp current_user
  desc distinct else end except exists extract false fetch filter from full group having ilike in inner intersect
  interval into is join lateral leading left like limit natural not null offset on or order outer over partition right
  select table then top trailing true union unnest user using values when where window with`.split(/\s+/);

/** A table's or a column's name, as a statement must spell it. */
export function quoted(name: string): string {
  const isPlain = /^[a-z_]\w*$/i.test(name) && !KEYWORDS.includes(name.toLowerCase());
  return isPlain ? name : `"${name.replaceAll('"', '""')}"`;
}
