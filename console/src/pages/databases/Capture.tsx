import { Alert, Badge, Button, Group, SimpleGrid, Stack, Text } from "@mantine/core";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import { api, type Schemas } from "../../api/client";
import { useMay } from "../../api/session";
import { Figure } from "../../components/events/Figure";
import { Section } from "../../components/events/Section";
import { useFormat } from "../../components/format";
import { LogText } from "../../components/LogText";
import { type Translate, useT } from "../../language";
import { useConfirm } from "../setup/editing/confirm";
import { Prose } from "../setup/editing/Flaws";
import { pathOf } from "../setup/sections";
import { CapturedTables } from "./CapturedTables";
import { SnapshotForm } from "./SnapshotForm";

function stateOf(capture: Schemas["Capture"], t: Translate): [color: string, label: string] {
  if (capture.failing) return ["red", t("failing", "故障")];
  if (capture.lost) return ["red", t("position lost", "位点丢失")];
  if (capture.tables.some(({ stopped }) => stopped)) return ["red", t("tables stopped", "有表已停止")];
  if (capture.warnings.length > 0) return ["yellow", t("warning", "警告")];
  return capture.position ? ["green", t("running", "运行中")] : ["gray", t("starting", "启动中")];
}

export function Capture({ capture }: { capture: Schemas["Capture"] }): ReactNode {
  const [t, format, mayEdit, confirm] = [useT(), useFormat(), useMay("editor"), useConfirm()];
  const { name, failing, lost, warnings, position, delay, caught_up, retained_bytes, tables } = capture;
  // The tables that the open form starts with. None means all.
  const [asked, setAsked] = useState<string[]>();
  const request = api.useMutation("post", "/api/v1/captures/{name}/snapshots");
  const cancel = (chosen: string[]): void =>
    confirm({
      title: t(`End the snapshots of ${chosen[0] ?? name}?`, `终止 ${chosen[0] ?? name} 的快照？`),
      text: t("The rows that were loaded stay. The rest are not loaded.", "已加载的行会保留，其余的不再加载。"),
      verb: t("End snapshots", "终止快照"),
      onConfirm: () => request.mutate({ params: { path: { name } }, body: { tables: chosen, cancel: true } }),
    });
  const [color, state] = stateOf(capture, t);
  const aside = (
    <Group gap="xs" flex={1}>
      <Badge variant="light" color={color} mr="auto">
        {state}
      </Badge>
      <Button component={Link} to={pathOf("sources", name)} size="xs" variant="default">
        {t("Definition", "定义")}
      </Button>
      {mayEdit && tables.some(({ snapshots }) => snapshots.length > 0) && (
        <Button size="xs" variant="default" onClick={() => cancel([])}>
          {t("Cancel all snapshots", "取消全部快照")}
        </Button>
      )}
      {mayEdit && (
        <Button size="xs" onClick={() => setAsked([])}>
          {t("Take a snapshot", "拉取快照")}
        </Button>
      )}
    </Group>
  );
  return (
    <Section title={name} aside={aside}>
      <Stack gap="sm">
        {failing && (
          <Alert color="red" p="sm" title={t("It cannot run, and keeps trying", "无法运行，正在不断重试")}>
            <Prose>{failing}</Prose>
          </Alert>
        )}
        {lost && (
          <Alert color="red" p="sm" title={t("Its position in the log is lost", "日志位点已丢失")}>
            <Prose>{lost}</Prose>
            <Text size="sm" fw={600} mt="xs">
              {t(
                "To resume, an editor takes a snapshot of all tables to the source's own topic. It goes on from the log's end and loads the tables again. With Replace, readers also lose the rows that were deleted meanwhile.",
                "恢复方法：由编辑者把所有表的快照拉取到数据源自己的主题。采集会从日志末尾继续，并重新加载各表。勾选“替换”可让下游同时清除期间被删除的行。",
              )}
            </Text>
          </Alert>
        )}
        {warnings.length > 0 && (
          <Alert color="yellow" p="sm" title={t("Warnings", "警告")} mah={200} style={{ overflowY: "auto" }}>
            {[...new Set(warnings)].map((warning) => (
              <div key={warning}>
                <Prose>{warning}</Prose>
              </div>
            ))}
          </Alert>
        )}
        <SimpleGrid cols={{ base: 1, sm: 3 }}>
          <Figure
            label={t("Delay", "延迟")}
            value={delay == null ? "–" : format.duration(delay)}
            note={caught_up && `${t("last caught up", "上次追平")} ${format.time(caught_up)}`}
          />
          {retained_bytes != null && (
            <Figure
              label={t("Retained log", "保留的日志")}
              value={format.bytes(retained_bytes)}
              note={t("what PostgreSQL keeps for it", "PostgreSQL 为它保留的日志量")}
            />
          )}
          <Stack gap={4} px="md" py="xs" role="group" aria-label={t("Position", "位点")}>
            <Text size="xs" c="dimmed">
              {t("Position", "位点")}
            </Text>
            <LogText>{position || "–"}</LogText>
          </Stack>
        </SimpleGrid>
        <CapturedTables
          tables={tables}
          onSnapshot={(table) => setAsked([table])}
          onCancel={(table) => cancel([table])}
        />
      </Stack>
      {asked && <SnapshotForm capture={capture} initial={asked} onClose={() => setAsked(undefined)} />}
    </Section>
  );
}
