import { Anchor, Button, Title } from "@mantine/core";
import type { ReactNode } from "react";
import { Link, useParams } from "react-router";
import { api, type Schemas } from "../../api/client";
import { useMay } from "../../api/session";
import { Page } from "../../components/Page";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { useConfirm } from "../setup/editing/confirm";
import { AgentTable } from "./AgentTable";
import { useAgents, useLabels, withLabel } from "./fleet";
import { LabelForm } from "./LabelForm";
import { LabelVersions } from "./LabelVersions";

function Delete({ label: name }: Schemas["LabelVersion"]): ReactNode {
  const [t, confirm, remove] = [useT(), useConfirm(), api.useMutation("delete", "/api/v1/labels/{name}")];
  const ask = (): void =>
    confirm({
      title: t(`Delete the pipeline of ${name}?`, `删除 ${name} 的管道？`),
      text: t("Each agent with this label stops running it.", "带有此标签的采集端都会停止运行它。"),
      verb: t("Delete", "删除"),
      onConfirm: () => remove.mutate({ params: { path: { name } } }),
    });
  return (
    <Button variant="default" c="red" loading={remove.isPending} onClick={ask}>
      {t("Delete", "删除")}
    </Button>
  );
}

function Takers({ label }: { label: string }): ReactNode {
  const [t, query] = [useT(), useAgents()];
  return (
    <>
      <Title order={2} size="h5">
        {t("Agents with this label", "带有此标签的采集端")}
      </Title>
      <Loaded query={query}>
        {(all) => {
          const agents = withLabel(all, label);
          return agents.length === 0 ? <Empty title={t("None yet", "还没有")} /> : <AgentTable agents={agents} />;
        }}
      </Loaded>
    </>
  );
}

/** A label's pipeline, and how its agents fare with it. */
export default function Label(): ReactNode {
  const [t, { name }, isAdmin, query] = [useT(), useParams(), useMay("admin"), useLabels()];
  const live = query.data?.find(({ label }) => label === name);
  const about = (
    <>
      <Anchor component={Link} to="/agents/labels" inherit>
        {t("Pipelines by label", "按标签的管道")}
      </Anchor>
      {live && ` · v${live.version} · ${live.author}`}
    </>
  );
  const actions = live && (
    <>
      <LabelVersions {...live} />
      {isAdmin && <Delete {...live} />}
    </>
  );
  return (
    <Page title={name ?? t("New pipeline", "新建管道")} about={about} actions={actions}>
      <Loaded query={query}>
        {() =>
          live || isAdmin ? (
            <LabelForm key={name} name={name} live={live} />
          ) : (
            <Empty title={t("This label has no pipeline", "此标签没有管道")} />
          )
        }
      </Loaded>
      {name && <Takers label={name} />}
    </Page>
  );
}
