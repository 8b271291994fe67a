import { Badge, Button, Stack, Tabs } from "@mantine/core";
import { IconPlus } from "@tabler/icons-react";
import { type ReactNode, useEffect, useRef } from "react";
import { Link, useNavigate, useParams } from "react-router";
import { queryClient } from "../../api/client";
import { useMay } from "../../api/session";
import { useTail } from "../../api/tail";
import { Page } from "../../components/Page";
import { useT } from "../../language";
import { NotFound } from "../../shell/Gate";
import { Active } from "./Active";
import { History } from "./History";
import { Rules } from "./Rules";
import { Silences } from "./Silences";

const SETTLE_MS = 400;
const LIVE = ["/api/v1/alerts/active", "/api/v1/alerts/history", "/api/v1/silences"];

/** Refreshes the lists shortly after a record is raised: they are made from the same topic, a little later. */
function useLive(): boolean {
  const timer = useRef<number>(undefined);
  useEffect(() => () => window.clearTimeout(timer.current), []);
  return useTail({ topic: "_alerts" }, "", () => {
    timer.current ??= window.setTimeout(() => {
      timer.current = undefined;
      for (const path of LIVE)
        void queryClient.invalidateQueries({ queryKey: ["get", path] }, { cancelRefetch: false });
    }, SETTLE_MS);
  });
}

export default function Alerts(): ReactNode {
  const [t, { tab = "active" }, navigate, mayEdit, isLive] = [
    useT(),
    useParams(),
    useNavigate(),
    useMay("editor"),
    useLive(),
  ];
  const tabs = [
    { value: "active", label: t("Active", "当前告警"), panel: <Active /> },
    { value: "rules", label: t("Rules", "规则"), panel: <Rules /> },
    { value: "history", label: t("History", "历史"), panel: <History /> },
    { value: "silences", label: t("Silences", "静默"), panel: <Silences /> },
  ];
  const shown = tabs.find(({ value }) => value === tab);
  if (!shown) return <NotFound />;
  const actions = (
    <>
      <Badge variant="dot" color={isLive ? "green" : "gray"}>
        {isLive ? t("live", "实时") : t("connecting", "连接中")}
      </Badge>
      {mayEdit && (
        <Button component={Link} to="/alert-rules" leftSection={<IconPlus size={16} />}>
          {t("New alert", "新建告警")}
        </Button>
      )}
    </>
  );
  return (
    <Page title={t("Alerts", "告警")} actions={actions}>
      <Tabs value={tab} onChange={(next) => void navigate(`/alerts/${next}`)}>
        <Tabs.List>
          {tabs.map(({ value, label }) => (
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
