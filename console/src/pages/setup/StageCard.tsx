import { Anchor, Card, Group, Stack } from "@mantine/core";
import type { ReactNode } from "react";
import { Link } from "react-router";
import { api, type Schemas } from "../../api/client";
import { useFormat } from "../../components/format";
import { Tallies } from "../../components/Tallies";
import { useT } from "../../language";
import { Standing } from "./editing/Standing";

/** How the published version of a source or a sink is doing. */
export function StageCard({ definition, name }: { definition: Schemas["Definition"]; name: string }): ReactNode {
  const [t, format] = [useT(), useFormat()];
  const { data } = api.useQuery("get", "/api/v1/status", {}, { refetchInterval: 3000 });
  const stage = data?.stages.find((own) => own.name === name);
  const counts: [string, number][] = stage
    ? [
        [t("Taken in", "已接收"), stage.in],
        [t("Done", "已完成"), stage.done],
        [t("Pending", "处理中"), stage.pending],
        [t("Dead letters", "死信"), stage.dead],
      ]
    : [];
  return (
    <Card withBorder component="section" aria-label={t("State", "状态")}>
      <Stack>
        <Standing definition={definition} stage={stage} />
        <Tallies tallies={counts.map(([label, count]) => [label, format.compact(count)])} />
        {stage && (
          <Group gap="xs" fz="sm">
            {t("Topics:", "主题：")}
            {[...new Set([...stage.reads, ...stage.writes])].map((topic) => (
              <Anchor key={topic} component={Link} to={`/topics/${encodeURIComponent(topic)}`} inherit>
                {topic}
              </Anchor>
            ))}
          </Group>
        )}
      </Stack>
    </Card>
  );
}
