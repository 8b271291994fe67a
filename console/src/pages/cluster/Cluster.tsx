import { SimpleGrid, Stack, Title } from "@mantine/core";
import type { ReactNode } from "react";
import { api, type Schemas } from "../../api/client";
import { Figure } from "../../components/events/Figure";
import { sum } from "../../components/events/status";
import { useFormat } from "../../components/format";
import { Page } from "../../components/Page";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { Prose } from "../setup/editing/Flaws";
import { Partitions } from "./Partitions";
import { Stages } from "./Stages";
import { isStuck } from "./tasks";
import { Workers } from "./Workers";

function Headline({ workers, assignments }: Schemas["Cluster"]): ReactNode {
  const [t, format] = [useT(), useFormat()];
  const count = (presence: string): number => workers.filter((own) => own.presence === presence).length;
  const [lost, left, stuck] = [count("lost"), count("left"), assignments.filter(isStuck).length];
  return (
    <SimpleGrid cols={{ base: 2, md: 4 }}>
      <Figure
        label={t("Workers running", "运行中的节点")}
        value={`${count("running")} / ${workers.length}`}
        note={t(`${lost} absent · ${left} stopped`, `${lost} 个失联 · ${left} 个已停止`)}
        isBad={lost > 0}
      />
      <Figure
        label={t("Tasks running", "运行中的任务")}
        value={`${format.number(assignments.length - stuck)} / ${format.number(assignments.length)}`}
        note={t("One for each partition of each stage", "每个阶段的每个分区一个")}
        isBad={stuck > 0}
      />
      <Figure
        label={t("Lag", "积压")}
        value={format.compact(sum(assignments, ({ lag }) => lag))}
        note={t("In Kafka, estimated from offsets", "在 Kafka 中，按偏移量估算")}
      />
      <Figure
        label={t("In buffers", "缓冲中")}
        value={format.compact(sum(workers, ({ buffered }) => buffered))}
        note={t("On workers' disks, not yet in Kafka", "在节点磁盘上，尚未写入 Kafka")}
      />
    </SimpleGrid>
  );
}

export default function Cluster(): ReactNode {
  const [t, query] = [useT(), api.useQuery("get", "/api/v1/cluster", {}, { refetchInterval: 2000 })];
  const hint = t(
    "It does all the work itself. To share the work between machines through Apache Kafka, add a `cluster` block to its configuration file, as `docs/cluster.md` describes.",
    "所有工作都由它完成。要通过 Apache Kafka 让多台机器分担工作，请按 `docs/cluster.md` 在配置文件中添加 `cluster`。",
  );
  return (
    <Page title={t("Cluster", "集群")}>
      <Loaded query={query}>
        {(cluster) =>
          cluster.workers.length === 0 ? (
            <Empty title={t("This is a single node", "这是单个节点")} hint={<Prose>{hint}</Prose>} />
          ) : (
            <>
              <Headline {...cluster} />
              {[
                { title: t("Workers", "工作节点"), Part: Workers },
                { title: t("Stages", "阶段"), Part: Stages },
                { title: t("Partitions", "分区"), Part: Partitions },
              ].map(({ title, Part }) => (
                <Stack key={title} component="section" aria-label={title} gap="xs">
                  <Title order={2} size="h5">
                    {title}
                  </Title>
                  <Part {...cluster} />
                </Stack>
              ))}
            </>
          )
        }
      </Loaded>
    </Page>
  );
}
