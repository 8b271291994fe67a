import { memo, type ReactNode, useMemo } from "react";
import type { Schemas } from "../../api/client";
import { useT } from "../../language";
import { type Format, useFormat } from "../format";
import { cellsOf, isNumeric } from "./columns";
import type { Entry } from "./feed";
import classes from "./grid.module.css";
import { Marked } from "./Marked";

const COLUMNS_MAX = 40;

interface Props {
  entries: Entry[];
  /** Without them, the entries are lines. */
  columns?: Schemas["Column"][];
  search: string;
  onOpen: (entry: Entry) => void;
}

export function alignment(type: string): string | undefined {
  return isNumeric(type) ? classes.number : undefined;
}

export function Heading({ name, type }: Schemas["Heading"]): ReactNode {
  return (
    <th className={alignment(type)}>
      <Marked text={name} search="" length={60} /> <span className={classes.faint}>{type}</span>
    </th>
  );
}

export function Cell(props: { type: string; text?: string | null; search?: string; length: number }): ReactNode {
  const { type, text, search = "", length } = props;
  return (
    <td className={alignment(type)}>
      {typeof text === "string" ? (
        <Marked text={text} search={search} length={length} />
      ) : (
        <i className={classes.faint}>null</i>
      )}
    </td>
  );
}

const Row = memo(function Row(props: Omit<Props, "entries"> & { entry: Entry; format: Format }): ReactNode {
  const [t, { entry, columns, search, format, onOpen }] = [useT(), props];
  const [time, cells] = [format.time(entry.time), cellsOf(entry, columns ?? [])];
  return (
    <tr>
      <td>
        <button
          type="button"
          className={classes.open}
          aria-label={t(`Details of ${time}`, `${time} 的详情`)}
          onClick={() => onOpen(entry)}
        >
          {time}
        </button>
      </td>
      <td className={classes.faint}>
        <Marked text={entry.headers.host ?? ""} search={search} length={40} />
      </td>
      {columns?.map(({ name, type }, at) => (
        <Cell key={name} type={type} text={cells[at]} search={search} length={90} />
      )) ?? (
        <td className={classes.line}>
          <Marked text={entry.text} search={search} length={300} />
          {entry.length > 1024 && <span className={classes.faint}> ({format.bytes(entry.length)})</span>}
        </td>
      )}
    </tr>
  );
});

/** Lines or typed rows, each with a button that opens it. */
export function Grid({ entries, columns: all, search, onOpen }: Props): ReactNode {
  const [t, format] = [useT(), useFormat()];
  // While the columns stay the same, only new rows are rendered.
  const shape = JSON.stringify(all?.slice(0, COLUMNS_MAX) ?? null);
  const columns = useMemo(() => (JSON.parse(shape) as Schemas["Column"][] | null) ?? undefined, [shape]);
  return (
    <div className={classes.frame}>
      <table className={classes.grid} aria-label={columns ? t("Rows", "数据行") : t("Events", "事件")}>
        {all && all.length > COLUMNS_MAX && (
          <caption className={classes.faint}>
            {t(
              `The first ${COLUMNS_MAX} of ${all.length} columns. A row's details and the CSV have all.`,
              `仅显示 ${all.length} 列中的前 ${COLUMNS_MAX} 列；行详情和 CSV 包含全部列。`,
            )}
          </caption>
        )}
        <thead>
          <tr>
            <th className={classes.narrow}>{t("Event time", "事件时间")}</th>
            <th className={classes.narrow}>{t("Host", "主机")}</th>
            {columns?.map(({ name, type }) => <Heading key={name} name={name} type={type} />) ?? (
              <th>{t("Line", "内容")}</th>
            )}
          </tr>
        </thead>
        <tbody>
          {entries.map((entry) => (
            <Row key={entry.key} entry={entry} columns={columns} search={search} format={format} onOpen={onOpen} />
          ))}
        </tbody>
      </table>
    </div>
  );
}
