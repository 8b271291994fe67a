import { Button, Tabs } from "@mantine/core";
import { IconPlus } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Link, useNavigate, useParams } from "react-router";
import { useMay } from "../../api/session";
import { Page } from "../../components/Page";
import { useT } from "../../language";
import { Holdings } from "./Holdings";
import { Replays } from "./Replays";

export default function Archives(): ReactNode {
  const [t, isAdmin, navigate, isReplays] = [useT(), useMay("admin"), useNavigate(), useParams().tab === "replays"];
  const add = (
    <Button component={Link} to="/setup/sinks?new=archive" leftSection={<IconPlus size={16} />}>
      {t("New archive", "新建归档")}
    </Button>
  );
  return (
    <Page
      title={t("Archives and replays", "归档与重放")}
      about={t(
        "An archive keeps the past as Parquet files. A replay rebuilds a table from it; a backfill sends it to a sink again.",
        "归档把历史数据保存为 Parquet 文件。重放用历史数据重建表，回填则把它重新发给输出。",
      )}
      actions={isAdmin && !isReplays && add}
    >
      <Tabs
        value={isReplays ? "replays" : "archives"}
        onChange={(tab) => void navigate(tab === "replays" ? "/archives/replays" : "/archives")}
      >
        <Tabs.List>
          <Tabs.Tab value="archives">{t("Archives", "归档")}</Tabs.Tab>
          <Tabs.Tab value="replays">{t("Replays and backfills", "重放与回填")}</Tabs.Tab>
        </Tabs.List>
      </Tabs>
      {isReplays ? <Replays /> : <Holdings />}
    </Page>
  );
}
