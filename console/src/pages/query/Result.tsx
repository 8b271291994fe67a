import { Alert, Button, Group, SegmentedControl, Text } from "@mantine/core";
import { IconDownload } from "@tabler/icons-react";
import { memo, type ReactNode, useState } from "react";
import { toCsv } from "../../components/events/csv";
import { download } from "../../components/events/download";
import { useFormat } from "../../components/format";
import { AnswerGrid } from "../../components/sql/AnswerGrid";
import type { Answer } from "../../components/sql/answer";
import { useT } from "../../language";
import { Chart } from "./Chart";
import type { Axes } from "./plot";

/** It stays while there is no answer, so that the next one gets the same view and, if its columns are the same, axes. */
export const Result = memo(function Result({ answer }: { answer: Answer | undefined }): ReactNode {
  const [t, format, [view, setView]] = [useT(), useFormat(), useState("table")];
  const [chosen, setChosen] = useState<{ shape: string; axes: Axes }>();
  if (!answer) return null;
  const { columns, rows, is_cut } = answer;
  const [count, shape] = [format.number(rows.length), JSON.stringify(columns)];
  const save = (): void => download("query.csv", "text/csv", toCsv([columns.map(({ name }) => name), ...rows]));
  return (
    <>
      <Group gap="sm">
        <SegmentedControl
          aria-label={t("View", "视图")}
          value={view}
          onChange={setView}
          data={[
            { value: "table", label: t("Table", "表格") },
            { value: "chart", label: t("Chart", "图表") },
          ]}
        />
        <Text size="sm" c="dimmed" role="status">
          {t(rows.length === 1 ? "1 row" : `${count} rows`, `${count} 行`)}
        </Text>
        <Button variant="default" ml="auto" leftSection={<IconDownload size={16} />} onClick={save}>
          {t("Download CSV", "下载 CSV")}
        </Button>
      </Group>
      {is_cut && (
        <Alert color="yellow" p="xs">
          {t(
            `There are more rows. The table, the chart and the CSV have only the first ${count}.`,
            `结果不止这些。表格、图表和 CSV 只包含前 ${count} 行。`,
          )}
        </Alert>
      )}
      {view === "table" ? (
        <AnswerGrid answer={answer} />
      ) : (
        <Chart
          answer={answer}
          chosen={chosen?.shape === shape ? chosen.axes : undefined}
          onChoose={(axes) => setChosen({ shape, axes })}
        />
      )}
    </>
  );
});
