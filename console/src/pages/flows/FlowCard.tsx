import { Anchor, Group, Stack } from "@mantine/core";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { pathTo } from "../../components/events/links";
import { Section } from "../../components/events/Section";
import { useStatus } from "../../components/events/status";
import { useFormat } from "../../components/format";
import { Tallies } from "../../components/Tallies";
import { useT } from "../../language";
import { Standing } from "../setup/editing/Standing";
import { progressOf } from "./progress";

/** How the published version of a flow is doing. */
export function FlowCard({ flow }: { flow: Schemas["Definition"] }): ReactNode {
  const [t, { compact }, [{ data: status }]] = [useT(), useFormat(), useStatus()];
  const { stage, rows, pending, dead, late } = progressOf(status, flow.name);
  const links = stage && (
    <Group fz="sm">
      {dead > 0 && (
        <Anchor component={Link} to="/dead-letters" inherit>
          {t("See dead letters", "查看死信")}
        </Anchor>
      )}
      <Anchor component={Link} to={pathTo("/tables", flow.name)} inherit>
        {t("Open the table", "打开表")}
      </Anchor>
    </Group>
  );
  return (
    <Section title={t("State", "状态")} aside={links}>
      <Stack gap="sm">
        <Standing definition={flow} stage={stage} />
        {stage && (
          <Tallies
            tallies={[
              [t("Rows written", "已写入行数"), compact(rows)],
              [t("Pending", "处理中"), compact(pending)],
              [t("Dead letters", "死信"), compact(dead)],
              [t("Late rows", "迟到的行"), compact(late)],
            ]}
          />
        )}
      </Stack>
    </Section>
  );
}
