import { Button, Grid, Group, Kbd, Stack, Text } from "@mantine/core";
import { IconPlayerPlay } from "@tabler/icons-react";
import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useEffect, useEffectEvent, useState } from "react";
import { useSearchParams } from "react-router";
import { Page } from "../../components/Page";
import { runQuery } from "../../components/sql/answer";
import { Rejection } from "../../components/sql/Rejection";
import { SqlEditor } from "../../components/sql/SqlEditor";
import { Empty } from "../../components/states";
import { useT } from "../../language";
import { Result } from "./Result";
import { TableList } from "./TableList";

/** Proxies refuse a longer address, so the page could not be loaded again. */
const ADDRESS_MAX = 8000;

export default function Query(): ReactNode {
  const [t, [search, setSearch]] = [useT(), useSearchParams()];
  const linked = search.get("sql") ?? "";
  const [sql, setSql] = useState(linked);
  const query = useMutation({ mutationFn: runQuery, meta: { quiet: true }, gcTime: 0 });
  // A statement from the address, or from the browser's history, is shown and not run.
  const follow = useEffectEvent((text: string) => {
    if (text === query.variables) return;
    setSql(text);
    query.reset();
  });
  useEffect(() => follow(linked), [linked]);
  const keep = (text: string): void => {
    const params = new URLSearchParams({ sql: text });
    if (text !== linked && params.toString().length <= ADDRESS_MAX) setSearch(params);
  };
  const run = (text: string): void => {
    if (!text.trim() || (query.isPending && text === query.variables)) return;
    setSql(text);
    keep(text);
    query.mutate(text);
  };
  return (
    <Page
      title={t("Query", "查询")}
      about={t(
        "One SELECT over tables and topics, each with what its archive holds.",
        "用一条 SELECT 查询表和主题，已归档的数据也包括在内。",
      )}
    >
      <Grid>
        <Grid.Col span={{ base: 12, md: 9 }}>
          <Stack gap="sm">
            <SqlEditor label="SQL" placeholder="SELECT …" value={sql} onChange={setSql} onRun={() => run(sql)} />
            <Group>
              <Button
                leftSection={<IconPlayerPlay size={16} />}
                disabled={!sql.trim()}
                loading={query.isPending}
                onClick={() => run(sql)}
              >
                {t("Run", "运行")}
              </Button>
              <Text size="xs" c="dimmed">
                <Kbd size="xs">Ctrl</Kbd> / <Kbd size="xs">⌘</Kbd> + <Kbd size="xs">Enter</Kbd>
              </Text>
            </Group>
            <Rejection error={query.error} />
            <Result answer={query.data} />
            {query.isIdle && (
              <Empty
                title={t("Nothing has been run yet", "还没有运行查询")}
                hint={t(
                  "Write a statement, or click a table for its newest rows.",
                  "输入语句，或点击表名查看最新的行。",
                )}
              />
            )}
          </Stack>
        </Grid.Col>
        <Grid.Col span={{ base: 12, md: 3 }}>
          <TableList onChoose={run} />
        </Grid.Col>
      </Grid>
    </Page>
  );
}
