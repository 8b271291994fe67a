import { SimpleGrid } from "@mantine/core";
import type { ReactNode } from "react";
import type { Schemas } from "../../api/client";
import { Figure } from "../../components/events/Figure";
import { isCluster, type Rate, sum } from "../../components/events/status";
import { useFormat } from "../../components/format";
import { useT } from "../../language";

function taken({ stages }: Schemas["Overview"]): number {
  return sum(stages, (stage) => (stage.name.startsWith("source:") ? stage.in : 0));
}

export function Headline({ status, rate }: { status: Schemas["Overview"]; rate: Rate }): ReactNode {
  const [t, format, { disk }] = [useT(), useFormat(), status];
  const stages = status.stages.filter(({ state }) => state !== "removed").sort((a, b) => b.pending - a.pending);
  const held = (topic: string): number => status.topics.find(({ name }) => name === topic)?.items ?? 0;
  const [speed, total, slowest] = [rate(taken), format.compact(taken(status)), stages[0]];
  const [limit, free] = [format.bytes(disk.max_size), format.bytes(disk.free)];
  return (
    <SimpleGrid cols={{ base: 2, md: 5 }}>
      <Figure
        label={t("Events a second", "每秒事件数")}
        value={speed === undefined ? "–" : format.compact(speed)}
        note={t(`${total} in all`, `累计 ${total}`)}
      />
      <Figure
        label={t("Lag", "积压")}
        value={format.compact(sum(stages, ({ pending }) => pending))}
        note={
          slowest?.pending
            ? t(`Most at ${slowest.name}`, `${slowest.name} 最多`)
            : t("Every stage has caught up", "所有阶段都已跟上")
        }
      />
      <Figure
        label={t("Unknown lines", "未识别的行")}
        value={format.compact(held("_unknown"))}
        note={t("See their patterns", "查看模式")}
        to="/unknown"
      />
      <Figure
        label={t("Dead letters", "死信")}
        value={format.compact(held("_dead"))}
        note={t("See the reasons", "查看原因")}
        to="/dead-letters"
      />
      <Figure
        label={isCluster(status) ? t("This worker's disk", "当前节点的磁盘") : t("Disk", "磁盘")}
        value={format.bytes(disk.used)}
        note={t(`of ${limit} · ${free} free`, `上限 ${limit} · 剩余 ${free}`)}
        isBad={disk.free <= disk.keep_free}
      />
    </SimpleGrid>
  );
}
