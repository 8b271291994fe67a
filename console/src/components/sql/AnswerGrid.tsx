import { Drawer, Stack } from "@mantine/core";
import { type ReactNode, useState } from "react";
import { useT } from "../../language";
import { usePaged } from "../../pages/setup/editing/Listing";
import { Fields } from "../events/Details";
import { alignment, Cell, Heading } from "../events/Grid";
import classes from "../events/grid.module.css";
import type { Answer } from "./answer";

const PAGE_SIZE = 100;

/** An answer's rows, a page at a time. A row's number opens its values at greater length. */
export function AnswerGrid({ answer }: { answer: Answer }): ReactNode {
  const [t, [opened, setOpened]] = [useT(), useState<number>()];
  const { shown, pager } = usePaged([...answer.rows.keys()], PAGE_SIZE);
  const columns = answer.columns.map((column, at) => ({ ...column, at }));
  const title = (row: number): string => t(`Row ${row + 1}`, `第 ${row + 1} 行`);
  return (
    <Stack gap="xs">
      <div className={classes.frame}>
        <table className={classes.grid} aria-label={t("Result", "结果")}>
          <thead>
            <tr>
              <th className={classes.narrow}>#</th>
              {columns.map(({ at, ...column }) => (
                <Heading key={at} {...column} />
              ))}
            </tr>
          </thead>
          <tbody>
            {shown.map((row) => (
              <tr key={row}>
                <td>
                  <button type="button" className={classes.open} aria-label={title(row)} onClick={() => setOpened(row)}>
                    {row + 1}
                  </button>
                </td>
                {columns.map(({ at, type }) => (
                  <Cell key={at} type={type} text={answer.rows[row]?.[at]} length={alignment(type) ? 1000 : 200} />
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {pager}
      <Drawer
        opened={opened !== undefined}
        onClose={() => setOpened(undefined)}
        position="right"
        size="xl"
        title={opened !== undefined && title(opened)}
        closeButtonProps={{ "aria-label": t("Close", "关闭") }}
      >
        {opened !== undefined && (
          <Fields
            title={t("Columns", "列")}
            fields={columns.map(({ name, at }) => [name, answer.rows[opened]?.[at] ?? null])}
          />
        )}
      </Drawer>
    </Stack>
  );
}
