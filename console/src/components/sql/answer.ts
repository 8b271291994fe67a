import { client, type Schemas } from "../../api/client";

/** Each value is the text that the server wrote, since a JavaScript number would lose digits. */
export type Answer = Omit<Schemas["Answer"], "rows"> & { rows: (string | null)[][] };

export type Preview = Omit<Schemas["FlowPreview"], "answer"> & { answer: Answer };

/** What a flow is previewed as until it has a name. */
export const UNNAMED = "unnamed_flow";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{},]/g;
/** The brackets that are open within a row. No other part of a response is a list of lists. */
const IN_ROW = /^\{+\[\[$/;

/** Parses a response in which the rows' numbers, booleans and JSON values become texts. */
function parseExactly<T>(json: string): T {
  const parts: string[] = [];
  let [open, copied, start] = ["", 0, 0];
  for (const { 0: token, index } of json.matchAll(TOKEN)) {
    if (token.startsWith('"')) continue;
    const cell = (token === "," || token === "]") && IN_ROW.test(open) ? json.slice(start, index).trim() : "";
    if (cell && cell !== "null" && !cell.startsWith('"')) {
      parts.push(json.slice(copied, start), JSON.stringify(cell));
      copied = index;
    }
    const closes = token === "]" || token === "}";
    if (token !== ",") open = closes ? open.slice(0, -1) : open + token;
    if (!closes && IN_ROW.test(open)) start = index + 1;
  }
  return JSON.parse(parts.join("") + json.slice(copied));
}

function read<T>({ data, error, response }: { data?: string; error?: unknown; response: Response }): T {
  if (data === undefined) throw error || new Error(response.statusText);
  return parseExactly(data);
}

export async function runQuery(sql: string): Promise<Answer> {
  return read(await client.POST("/api/v1/query", { body: { sql }, parseAs: "text" }));
}

export async function previewFlow(name: string, body: Schemas["Body"]): Promise<Preview> {
  return read(await client.POST("/api/v1/flows/{name}/preview", { params: { path: { name } }, body, parseAs: "text" }));
}
