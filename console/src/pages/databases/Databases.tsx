import { Button } from "@mantine/core";
import { IconPlus } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Link } from "react-router";
import { api } from "../../api/client";
import { useMay } from "../../api/session";
import { Page } from "../../components/Page";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { Capture } from "./Capture";

const TYPES = { mysql: "MySQL", postgres: "PostgreSQL" };

export default function Databases(): ReactNode {
  const [t, isAdmin] = [useT(), useMay("admin")];
  const query = api.useQuery("get", "/api/v1/captures", {}, { refetchInterval: 2000 });
  const actions = (
    <>
      <Button component={Link} to="/setup/changes" variant="default">
        {t("Change messages", "变更消息")}
      </Button>
      {isAdmin &&
        Object.entries(TYPES).map(([type, label]) => (
          <Button key={type} component={Link} to={`/setup/sources?new=${type}`} leftSection={<IconPlus size={16} />}>
            {t(`Capture ${label}`, `采集 ${label}`)}
          </Button>
        ))}
    </>
  );
  return (
    <Page
      title={t("Databases", "数据库")}
      about={t(
        "A capture follows a database's log, and turns its changes into rows.",
        "采集任务跟踪数据库日志，把变更转为数据行。",
      )}
      actions={actions}
    >
      <Loaded query={query}>
        {(captures) =>
          captures.length === 0 ? (
            <Empty
              title={t("No database is captured", "还没有采集数据库")}
              hint={t(
                "An admin can capture MySQL, MariaDB or PostgreSQL. What GoldenGate, Debezium, Canal or Maxwell write is read under Change messages.",
                "管理员可以采集 MySQL、MariaDB 或 PostgreSQL。GoldenGate、Debezium、Canal 或 Maxwell 的输出请在“变更消息”中读取。",
              )}
            />
          ) : (
            captures.map((capture) => <Capture key={capture.name} capture={capture} />)
          )
        }
      </Loaded>
    </Page>
  );
}
