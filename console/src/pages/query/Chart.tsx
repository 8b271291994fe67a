import { BarChart, ChartTooltip, LineChart } from "@mantine/charts";
import { Group, MultiSelect, Paper, Select, Stack, Text } from "@mantine/core";
import type { ReactNode } from "react";
import { isNumeric } from "../../components/events/columns";
import { useFormat } from "../../components/format";
import type { Answer } from "../../components/sql/answer";
import { Empty } from "../../components/states";
import { useT } from "../../language";
import { type Axes, guessAxes, type Plot, placesOf, plotOf } from "./plot";

const DAY = 86_400_000;

/** In UTC, as the table has it. */
function clock(time: unknown): string {
  return new Date(Number(time))
    .toISOString()
    .replace("T", " ")
    .replace(/(\.000)?Z$/, "");
}

function Drawing({ plot: { isTimed, points, series } }: { plot: Plot }): ReactNode {
  const format = useFormat();
  const shared = {
    h: 360,
    data: points,
    dataKey: "x",
    series,
    withLegend: true,
    legendProps: { verticalAlign: "bottom" },
    yAxisProps: { tickFormatter: (value: number) => (Math.abs(value) < 1000 ? String(value) : format.compact(value)) },
  } as const;
  if (!isTimed) {
    const shorten = (text: string): string => (text.length > 24 ? `${text.slice(0, 24)}…` : text);
    return <BarChart {...shared} maxBarWidth={64} xAxisProps={{ tickFormatter: shorten }} />;
  }
  const times = points.map(({ x }) => Number(x));
  const span = Math.max(...times) - Math.min(...times);
  const [start, end] = times.every((time) => time % DAY === 0) ? [0, 10] : span > DAY ? [5, 16] : [11, 19];
  return (
    <LineChart
      {...shared}
      curveType="linear"
      dotProps={{ r: points.length > 100 ? 1 : 2.5 }}
      xAxisProps={{
        type: "number",
        scale: "utc",
        domain: ["dataMin", "dataMax"],
        ticks: times,
        minTickGap: 40,
        padding: { left: 16, right: 40 },
        tickFormatter: (time: number) => clock(time).slice(start, end),
      }}
      tooltipProps={{
        content: ({ label, payload }) =>
          label !== undefined && <ChartTooltip label={`${clock(label)} UTC`} payload={payload} series={series} />,
      }}
    />
  );
}

interface Props {
  answer: Answer;
  /** Without them, they are guessed. */
  chosen: Axes | undefined;
  onChoose: (axes: Axes) => void;
}

/** Lines over a time, or bars over anything else. */
export function Chart({ answer, chosen, onChoose }: Props): ReactNode {
  const [t, axes] = [useT(), chosen ?? guessAxes(answer)];
  const plot = plotOf(answer, axes);
  const { isTimed, isSummed, allPoints, allSeries } = plot;
  const [points, series] = [plot.points.length, plot.series.length];
  const offer = (fits: (type: string) => boolean): { value: string; label: string }[] =>
    placesOf(answer, fits).map((at) => ({ value: String(at), label: answer.columns[at]?.name ?? "" }));
  const notes = [
    isTimed && t("Times are in UTC.", "时间为 UTC。"),
    isSummed && t("Rows that fall on the same point are added up.", "落在同一点上的行已相加。"),
    points < allPoints &&
      (isTimed
        ? t(
            `The latest ${points} of ${allPoints} times are drawn.`,
            `共 ${allPoints} 个时间点，只画出最近 ${points} 个。`,
          )
        : t(
            `The first ${points} of ${allPoints} categories are drawn.`,
            `共 ${allPoints} 类，只画出前 ${points} 类。`,
          )),
    series < allSeries &&
      t(`The first ${series} of ${allSeries} series are drawn.`, `共 ${allSeries} 个系列，只画出前 ${series} 个。`),
  ];
  return (
    <Paper component="section" aria-label={t("Chart", "图表")} withBorder p="sm">
      <Stack>
        <Group gap="xs" align="flex-start" grow>
          <Select
            label={t("X axis", "横轴")}
            data={offer(() => true)}
            allowDeselect={false}
            value={String(axes.x)}
            onChange={(x) => onChoose({ ...axes, x: Number(x) })}
          />
          <MultiSelect
            label={t("Values", "数值")}
            data={offer(isNumeric)}
            value={axes.values.map(String)}
            onChange={(values) => onChoose({ ...axes, values: values.map(Number) })}
          />
          <Select
            label={t("Split by", "拆分依据")}
            placeholder={t("Nothing", "不拆分")}
            data={offer((type) => type === "string" || type === "boolean")}
            clearable
            clearButtonProps={{ "aria-label": t("Clear", "清除") }}
            value={axes.split?.toString() ?? null}
            onChange={(split) => onChoose({ ...axes, split: split === null ? undefined : Number(split) })}
          />
        </Group>
        {series > 0 ? (
          <Drawing plot={plot} />
        ) : (
          <Empty
            title={t("There is nothing to draw", "没有可绘制的数据")}
            hint={t("A chart needs rows with a number, such as count(*).", "图表需要带数值列的行，例如 count(*)。")}
          />
        )}
        <Text size="xs" c="dimmed">
          {notes.filter(Boolean).join(t(" ", ""))}
        </Text>
      </Stack>
    </Paper>
  );
}
