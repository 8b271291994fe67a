import { BarChart, LineChart } from "@mantine/charts";
import { SimpleGrid, Text } from "@mantine/core";
import type { ReactNode } from "react";
import type { Schemas } from "../../api/client";
import { Section } from "../../components/events/Section";
import { sum } from "../../components/events/status";
import { useFormat } from "../../components/format";
import { useT } from "../../language";
import { COLORS } from "./colors";

const Y_AXIS = { interval: 0, padding: { top: 8 } };

type Point = Schemas["Point"];
type Datum = Record<string, string | number | null>;

function byTime(points: Point[]): Map<number, Point> {
  return new Map(points.map((point) => [Date.parse(point.time), point]));
}

/** Every step of the span, since the server leaves out those in which nothing happened. */
function stepsOf({ step, points }: Schemas["TableCounts"], span: number, now: number): number[] {
  const last = Math.max(Math.floor(now / step) * step, ...byTime(points).keys());
  const count = Math.ceil(span / step) + 1;
  return Array.from({ length: count }, (_, at) => last - (count - 1 - at) * step);
}

interface Props {
  counts: Schemas["TableCounts"];
  /** In milliseconds, up to `now`. */
  span: number;
  now: number;
  /** The counts were asked for one host. */
  isOneHost: boolean;
}

export function Charts({ counts, span, now, isOneHost }: Props): ReactNode {
  const [t, format] = [useT(), useFormat()];
  // A series is named by its place, since the charts read a dot in a name as a path.
  const hosts = counts.hosts
    .filter(({ points }) => points.length > 0)
    .map(({ host, points }, at) => ({ name: `h${at}`, label: host || "–", color: COLORS[at], at: byTime(points) }));
  const series = hosts.map(({ name, label, color = "gray.5" }) => ({ name, label, color }));
  const others = !isOneHost && hosts.length < counts.hosts.length;
  const stacked = others ? [...series, { name: "rest", label: t("Other hosts", "其他主机"), color: "gray.5" }] : series;
  const [steps, all] = [stepsOf(counts, span, now), byTime(counts.points)];
  const dataOf = (value: (point: Point | undefined) => number | null): Datum[] =>
    steps.map((time) => ({
      time: format.time(time).slice(5, 16),
      rest: (value(all.get(time)) ?? 0) - sum(hosts, ({ at }) => value(at.get(time)) ?? 0),
      ...Object.fromEntries(hosts.map(({ name, at }) => [name, value(at.get(time))])),
    }));
  const shared = {
    h: 200,
    dataKey: "time",
    withLegend: true,
    gridProps: { syncWithTicks: true },
    legendProps: { verticalAlign: "bottom" },
    xAxisProps: { minTickGap: 40, tickFormatter: (time: string) => (span > 86_400_000 ? time : time.slice(6)) },
  } as const;
  const each = format.duration(counts.step);
  const note = (text: string): ReactNode => (
    <Text size="xs" c="dimmed">
      {text}
    </Text>
  );
  const bars = (title: string, key: "rows" | "errors" | "unknown"): ReactNode => (
    <Section title={title} aside={note(t(`a bar is ${each}`, `每柱 ${each}`))}>
      <BarChart
        {...shared}
        type="stacked"
        data={dataOf((point) => point?.[key] ?? 0)}
        series={stacked}
        valueFormatter={format.number}
        yAxisProps={{ ...Y_AXIS, allowDecimals: false, tickFormatter: format.compact }}
      />
    </Section>
  );
  return (
    <SimpleGrid cols={{ base: 1, md: 2 }}>
      {bars(t("Rows", "行数"), "rows")}
      <Section
        title={t("Delay", "延迟")}
        aside={note(t("mean, from a row's own time until it was made", "从行自身的时间到生成的平均耗时"))}
      >
        <LineChart
          {...shared}
          data={dataOf((point) => (point?.rows ? point.delay_mean : null))}
          series={series}
          curveType="linear"
          connectNulls={false}
          dotProps={{ r: 1.5 }}
          valueFormatter={format.duration}
          yAxisProps={{ ...Y_AXIS, width: 72 }}
        />
      </Section>
      {bars(t("Errors", "错误"), "errors")}
      {bars(t("Unknown lines", "未识别的行"), "unknown")}
    </SimpleGrid>
  );
}
