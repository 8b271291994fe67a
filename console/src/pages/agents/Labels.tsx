import { Anchor, Button, Group, Table } from "@mantine/core";
import { IconPlus } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { useMay } from "../../api/session";
import { useFormat } from "../../components/format";
import { Empty, Failure, Loaded } from "../../components/states";
import { useT } from "../../language";
import { Listing } from "../setup/editing/Listing";
import { type Agent, labelPath, useAgents, useLabels, withLabel } from "./fleet";

interface Props {
  label: string;
  live?: Schemas["LabelVersion"];
  agents: Agent[];
}

function LabelRow({ label, live, agents }: Props): ReactNode {
  const [t, format] = [useT(), useFormat()];
  const running = agents.filter(({ is_silent, report }) => !is_silent && report.runs?.[label] === live?.version).length;
  return (
    <Table.Tr>
      <Table.Td>
        <Anchor component={Link} to={labelPath(label)} size="sm" fw={600}>
          {label}
        </Anchor>
      </Table.Td>
      <Table.Td c={live ? undefined : "dimmed"}>
        {live ? `v${live.version} · ${live.author} · ${format.time(live.time)}` : t("none yet", "还没有")}
      </Table.Td>
      <Table.Td>{format.number(agents.length)}</Table.Td>
      <Table.Td c={live && running < agents.length ? "orange" : undefined}>
        {live ? format.number(running) : "–"}
      </Table.Td>
    </Table.Tr>
  );
}

/** Each label that has a pipeline or an agent. */
export function Labels(): ReactNode {
  const [t, isAdmin, query, fleet] = [useT(), useMay("admin"), useLabels(), useAgents()];
  const agents = fleet.data ?? [];
  const heads = [t("Label", "标签"), t("Pipeline", "管道"), t("Agents", "采集端"), t("Run this version", "运行此版本")];
  return (
    <>
      {isAdmin && (
        <Group justify="flex-end">
          <Button component={Link} to="/labels" leftSection={<IconPlus size={16} />}>
            {t("New pipeline", "新建管道")}
          </Button>
        </Group>
      )}
      {fleet.error && !query.error ? <Failure error={fleet.error} retry={fleet.refetch} /> : null}
      <Loaded query={query}>
        {(versions) => {
          const lives = new Map(versions.map((live) => [live.label, live]));
          const labels = [...new Set([...lives.keys(), ...agents.flatMap(({ report }) => report.labels ?? [])])].sort();
          return labels.length === 0 ? (
            <Empty
              title={t("No label has a pipeline", "还没有标签配置了管道")}
              hint={t(
                "An agent runs the pipelines of its labels beside what its own file defines.",
                "采集端在自身文件的定义之外，还会运行其标签对应的管道。",
              )}
            />
          ) : (
            <Listing heads={heads} items={labels}>
              {(label) => (
                <LabelRow key={label} label={label} live={lives.get(label)} agents={withLabel(agents, label)} />
              )}
            </Listing>
          );
        }}
      </Loaded>
    </>
  );
}
