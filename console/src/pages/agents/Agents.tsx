import { Stack, Tabs } from "@mantine/core";
import type { ReactNode } from "react";
import { useNavigate, useParams } from "react-router";
import { useMay } from "../../api/session";
import { Page } from "../../components/Page";
import { Empty } from "../../components/states";
import { useT } from "../../language";
import { NotFound } from "../../shell/Gate";
import { AgentList } from "./AgentList";
import { Enrolments } from "./Enrolments";
import { Labels } from "./Labels";

export default function Agents(): ReactNode {
  const [t, { tab = "all" }, navigate, isAdmin] = [useT(), useParams(), useNavigate(), useMay("admin")];
  const tokens = isAdmin ? <Enrolments /> : <Empty title={t("Only an admin may see this", "仅管理员可以查看")} />;
  const tabs = [
    { value: "all", label: t("Agents", "采集端"), panel: <AgentList /> },
    { value: "labels", label: t("Pipelines by label", "按标签的管道"), panel: <Labels /> },
    { value: "tokens", label: t("Enrolment tokens", "注册令牌"), panel: tokens, isHidden: !isAdmin },
  ];
  const shown = tabs.find(({ value }) => value === tab);
  if (!shown) return <NotFound />;
  return (
    <Page
      title={t("Agents", "采集端")}
      about={t(
        "An agent is a Millrace on another host, which reports here and runs the pipelines of its labels.",
        "采集端是其他主机上的 Millrace，它向这里汇报，并运行其标签对应的管道。",
      )}
    >
      <Tabs value={tab} onChange={(next) => void navigate(`/agents/${next}`)}>
        <Tabs.List>
          {tabs
            .filter(({ isHidden }) => !isHidden)
            .map(({ value, label }) => (
              <Tabs.Tab key={value} value={value}>
                {label}
              </Tabs.Tab>
            ))}
        </Tabs.List>
        <Tabs.Panel value={tab} pt="md">
          <Stack gap="sm">{shown.panel}</Stack>
        </Tabs.Panel>
      </Tabs>
    </Page>
  );
}
