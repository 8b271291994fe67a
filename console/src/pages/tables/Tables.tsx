import { Anchor, Badge, Button, Group, Table, Text } from "@mantine/core";
import { IconPlus } from "@tabler/icons-react";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import { api, type Schemas } from "../../api/client";
import { useMay } from "../../api/session";
import { pathTo } from "../../components/events/links";
import { PerSecond } from "../../components/events/PerSecond";
import { SearchBox } from "../../components/events/SearchBox";
import { tableCount, useStatus } from "../../components/events/status";
import { useFormat } from "../../components/format";
import { Page } from "../../components/Page";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { progressOf } from "../flows/progress";
import { usePaged } from "../setup/editing/Listing";
import { useNames } from "../setup/editing/names";
import { Inputs } from "./Inputs";

const PAGE_SIZE = 50;
const REFRESH = { refetchInterval: 10_000 };

interface StateProps {
  definition?: Schemas["Definition"];
  runs: boolean;
  /** Why a captured table gets no changes. */
  halt?: string | null;
}

function State({ definition, runs, halt }: StateProps): ReactNode {
  const t = useT();
  const isOnlyDraft = Boolean(definition?.draft && !definition.body);
  const problem = halt ?? definition?.problem;
  const why = problem ?? (isOnlyDraft && t("It runs once it is published.", "发布后才会运行。"));
  return (
    <>
      <Group gap={4}>
        {(runs || !isOnlyDraft) && (
          <Badge variant="light" color={runs ? "green" : "red"}>
            {runs ? t("running", "运行中") : t("not running", "未运行")}
          </Badge>
        )}
        {definition?.draft && (
          <Badge variant="light" color="yellow">
            {t("draft", "草稿")}
          </Badge>
        )}
        {definition?.in_file && <Badge variant="default">{t("in the file", "来自配置文件")}</Badge>}
      </Group>
      {why && (
        <Text size="xs" c={problem ? "red" : "dimmed"} maw={360}>
          {why}
        </Text>
      )}
    </>
  );
}

export default function Tables(): ReactNode {
  const [t, format, mayEdit, [{ data: status }, rate]] = [useT(), useFormat(), useMay("editor"), useStatus()];
  const running = api.useQuery("get", "/api/v1/tables", {}, REFRESH);
  const defined = api.useQuery("get", "/api/v1/definitions", { params: { query: { section: "tables" } } }, REFRESH);
  const flows = useNames("flows");
  const captures = api.useQuery("get", "/api/v1/captures", {}, REFRESH);
  const halts = new Map(
    captures.data?.flatMap(({ failing, lost, tables }) =>
      tables.map((own) => [own.name, own.stopped ?? lost ?? failing] as const),
    ),
  );
  const all = running.data && defined.data && [...running.data, ...defined.data];
  const query = {
    data: all && [...new Set(all.map(({ name }) => name))].sort(),
    error: running.error ?? defined.error,
    refetch: () => [running.refetch(), defined.refetch()],
  };
  const [search, setSearch] = useState("");
  const found = query.data?.filter((name) => name.toLowerCase().includes(search.toLowerCase()));
  const { shown, pager } = usePaged(found ?? [], PAGE_SIZE);
  const add = mayEdit && (
    <Button component={Link} to="/rules" leftSection={<IconPlus size={16} />}>
      {t("New table", "新建表")}
    </Button>
  );
  const row = (name: string): ReactNode => {
    const table = running.data?.find((own) => own.name === name);
    const count = (outcome: string): number => (status ? tableCount(status, name, outcome) : 0);
    const errors = flows.includes(name) ? progressOf(status, name).dead : count("failed");
    return (
      <Table.Tr key={name}>
        <Table.Td>
          <Anchor component={Link} to={pathTo(table ? "/tables" : "/rules", name)} size="sm" fw={600}>
            {name}
          </Anchor>
          {flows.includes(name) && (
            <Badge variant="default" ml="xs">
              {t("flow", "流计算")}
            </Badge>
          )}
        </Table.Td>
        <Table.Td>
          <State
            definition={defined.data?.find((own) => own.name === name)}
            runs={table !== undefined && !halts.get(name)}
            halt={halts.get(name)}
          />
        </Table.Td>
        <Table.Td>
          <Inputs table={name} status={status} />
        </Table.Td>
        <Table.Td ta="right">{table?.versions[0]?.columns.length}</Table.Td>
        <Table.Td ta="right">{table && <PerSecond rate={rate((poll) => tableCount(poll, name, "rows"))} />}</Table.Td>
        <Table.Td ta="right">{table && status && format.number(count("rows"))}</Table.Td>
        <Table.Td ta="right" c={errors > 0 ? "red" : "dimmed"}>
          {table && status && format.number(errors)}
        </Table.Td>
      </Table.Tr>
    );
  };
  return (
    <Page
      title={t("Tables", "表")}
      about={t("Rules turn the lines of a topic into typed rows.", "规则把主题中的日志行变成带类型的数据行。")}
      actions={add}
    >
      {((query.data?.length ?? 0) > PAGE_SIZE || search) && (
        <Group>
          <SearchBox onSearch={setSearch} />
        </Group>
      )}
      <Loaded query={query}>
        {(names) =>
          names.length === 0 ? (
            <Empty
              title={t("There are no tables yet", "还没有表")}
              hint={
                mayEdit
                  ? t(
                      "Choose New table and a topic. Millrace suggests the rules.",
                      "点击“新建表”并选择主题，Millrace 会给出规则建议。",
                    )
                  : t("An editor can make one.", "编辑者可以新建表。")
              }
            />
          ) : (
            <Table.ScrollContainer minWidth={760} type="native">
              <Table highlightOnHover tabularNums verticalSpacing="sm">
                <Table.Thead>
                  <Table.Tr>
                    <Table.Th>{t("Table", "表")}</Table.Th>
                    <Table.Th>{t("State", "状态")}</Table.Th>
                    <Table.Th>{t("From", "来源")}</Table.Th>
                    <Table.Th ta="right">{t("Columns", "列数")}</Table.Th>
                    <Table.Th ta="right">{t("Rate", "速率")}</Table.Th>
                    <Table.Th ta="right">{t("Rows made", "累计行数")}</Table.Th>
                    <Table.Th ta="right">{t("Errors", "错误")}</Table.Th>
                  </Table.Tr>
                </Table.Thead>
                <Table.Tbody>{shown.map(row)}</Table.Tbody>
              </Table>
            </Table.ScrollContainer>
          )
        }
      </Loaded>
      {pager}
    </Page>
  );
}
