import { Box, Group, Paper, Text, Tooltip } from "@mantine/core";
import {
  type Icon,
  IconArrowsJoin,
  IconBell,
  IconDatabaseExport,
  IconDatabaseImport,
  IconSettings,
  IconStack2,
  IconTable,
} from "@tabler/icons-react";
import { Handle, type NodeProps, Position } from "@xyflow/react";
import { createContext, type ReactNode, use } from "react";
import { Link } from "react-router";
import { PerSecond } from "../../components/events/PerSecond";
import { useFormat } from "../../components/format";
import { useT } from "../../language";
import { looksOf } from "./health";
import { isUnwell, type Part } from "./pipeline";

/** The figures reach the nodes this way, so that a poll neither moves nor measures them again. */
export const PartsContext = createContext<Map<string, Part>>(new Map());

const HIDDEN = { opacity: 0 };

export function PartNode({ id }: NodeProps): ReactNode {
  const [t, format, part] = [useT(), useFormat(), use(PartsContext).get(id)];
  if (!part) return null;
  const kinds: Record<Part["kind"], [Icon, string]> = {
    source: [IconDatabaseImport, t("Source", "数据源")],
    topic: [IconStack2, t("Topic", "主题")],
    table: [IconTable, t("Table", "表")],
    flow: [IconArrowsJoin, t("Flow", "流计算")],
    alerts: [IconBell, t("Alerts", "告警")],
    sink: [IconDatabaseExport, t("Sink", "输出")],
    stage: [IconSettings, t("Stage", "阶段")],
  };
  const [[KindIcon, kind], [color, health]] = [kinds[part.kind], looksOf(part.health, t)];
  const alerts = part.firing ? t(`${part.firing} firing`, `${part.firing} 个正在触发`) : t("All quiet", "没有告警");
  const border = part.firing ? "red" : isUnwell(part.health) ? color : undefined;
  return (
    <>
      <Handle type="target" position={Position.Left} isConnectable={false} style={HIDDEN} />
      <Tooltip label={part.troubles[0]?.slice(0, 400)} disabled={part.troubles.length === 0} multiline maw={420}>
        <Paper
          component={Link}
          to={part.to}
          className="nopan mantine-focus-auto"
          withBorder
          shadow="xs"
          h="100%"
          px="sm"
          py={6}
          c="var(--mantine-color-text)"
          td="none"
          style={{ pointerEvents: "all", borderColor: border && `var(--mantine-color-${border}-filled)` }}
        >
          <Group gap={4} wrap="nowrap" c="dimmed" fz="xs">
            <KindIcon size={14} />
            <Box flex={1}>{kind}</Box>
            <Box w={8} h={8} bg={`${color}.6`} bdrs="xl" />
            <div>{health}</div>
          </Group>
          <Text fw={600} size="sm" truncate title={part.name} c={part.firing ? "red" : undefined}>
            {part.kind === "alerts" ? alerts : part.name}
          </Text>
          <Group justify="space-between" wrap="nowrap" fz="xs">
            <div>
              <PerSecond rate={part.rate} />
            </div>
            {part.lag !== undefined && (
              <Box c={part.lag > 0 ? undefined : "dimmed"}>
                {t("lag", "积压")} {format.compact(part.lag)}
              </Box>
            )}
          </Group>
        </Paper>
      </Tooltip>
      <Handle type="source" position={Position.Right} isConnectable={false} style={HIDDEN} />
    </>
  );
}
