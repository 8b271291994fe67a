import { Anchor, Button, Table, Text } from "@mantine/core";
import { IconPlus } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Link } from "react-router";
import { api, type Schemas } from "../../api/client";
import { useMay } from "../../api/session";
import { pathTo } from "../../components/events/links";
import { useStatus } from "../../components/events/status";
import { useFormat } from "../../components/format";
import { Page } from "../../components/Page";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { asOptions, asText } from "../setup/editing/body";
import { Listing } from "../setup/editing/Listing";
import { Standing } from "../setup/editing/Standing";
import { Inputs } from "../tables/Inputs";
import { progressOf } from "./progress";

function FlowRow({ flow, status }: { flow: Schemas["Definition"]; status?: Schemas["Overview"] }): ReactNode {
  const [t, format, { name }] = [useT(), useFormat(), flow];
  const { stage, rows, dead, late } = progressOf(status, name);
  return (
    <Table.Tr>
      <Table.Td maw={360}>
        <Anchor component={Link} to={pathTo("/flows", name)} fw={600} size="sm">
          {name}
        </Anchor>
        <Text size="xs" ff="monospace" c="dimmed" truncate>
          {asText(asOptions(flow.body ?? flow.draft?.body).sql).slice(0, 200)}
        </Text>
      </Table.Td>
      <Table.Td>
        <Standing definition={flow} stage={stage} />
      </Table.Td>
      <Table.Td>
        <Inputs table={name} status={status} />
      </Table.Td>
      <Table.Td>{stage && format.number(rows)}</Table.Td>
      <Table.Td c={dead > 0 ? "red" : "dimmed"}>{stage && format.number(dead)}</Table.Td>
      <Table.Td c={late > 0 ? "red" : "dimmed"}>{stage && format.number(late)}</Table.Td>
      <Table.Td ta="right">
        {stage && (
          <Button component={Link} to={pathTo("/tables", name)} size="compact-sm" variant="subtle">
            {t("Open the table", "打开表")}
          </Button>
        )}
      </Table.Td>
    </Table.Tr>
  );
}

export function FlowList(): ReactNode {
  const [t, mayEdit, [{ data: status }]] = [useT(), useMay("editor"), useStatus()];
  const query = api.useQuery("get", "/api/v1/definitions", { params: { query: { section: "flows" } } });
  const heads = [
    t("Flow", "流计算"),
    t("State", "状态"),
    t("From", "来源"),
    t("Rows written", "已写入行数"),
    t("Dead letters", "死信"),
    t("Late rows", "迟到的行"),
    "",
  ];
  return (
    <Page
      title={t("Flows", "流计算")}
      about={t(
        "A flow runs one SELECT on rows as they arrive, and writes a table of its own name.",
        "流计算对不断到达的行持续执行一条 SELECT，结果写入同名的表。",
      )}
      actions={
        mayEdit && (
          <Button component={Link} to="?new=1" leftSection={<IconPlus size={16} />}>
            {t("New flow", "新建流计算")}
          </Button>
        )
      }
    >
      <Loaded query={query}>
        {(flows) =>
          flows.length > 0 ? (
            <Listing heads={heads} items={flows}>
              {(flow) => <FlowRow key={flow.name} flow={flow} status={status} />}
            </Listing>
          ) : (
            <Empty
              title={t("No flows yet", "还没有流计算")}
              hint={
                mayEdit
                  ? t("“New flow” has examples to start from.", "点击“新建流计算”，可以从示例开始。")
                  : t("An editor can make one.", "编辑者可以新建。")
              }
            />
          )
        }
      </Loaded>
    </Page>
  );
}
