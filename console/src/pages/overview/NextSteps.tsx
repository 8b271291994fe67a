import { Button, Code, Group, Paper, SimpleGrid, Spoiler, Text, ThemeIcon } from "@mantine/core";
import { IconPlus, IconWand } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { useMay } from "../../api/session";
import { newTablePath } from "../../components/events/links";
import { isInternal } from "../../components/events/status";
import { useFormat } from "../../components/format";
import { Empty } from "../../components/states";
import { useT } from "../../language";

export function NoSource(): ReactNode {
  const [t, isAdmin] = [useT(), useMay("admin")];
  const hint = (
    <>
      {isAdmin
        ? t("A source follows log files or listens on a port.", "数据源可以跟踪日志文件或监听端口。")
        : t("An admin can add one under Sources.", "管理员可以在“数据源”中添加。")}{" "}
      {t("To try your own files, start Millrace with:", "想试用自己的文件，可以这样启动：")}
      <Code block mt="xs">
        millrace run --tail 'logs/*.log'
      </Code>
    </>
  );
  const add = (
    <Button component={Link} to="/setup/sources" leftSection={<IconPlus size={16} />}>
      {t("Add a source", "添加数据源")}
    </Button>
  );
  return (
    <Paper withBorder>
      <Empty title={t("There is no source yet", "还没有数据源")} hint={hint} action={isAdmin && add} />
    </Paper>
  );
}

/** A card for each topic that has lines and no table. */
export function Suggestions({ status: { topics, stages } }: { status: Schemas["Overview"] }): ReactNode {
  const [t, format, mayEdit] = [useT(), useFormat(), useMay("editor")];
  const raw = topics.filter(
    ({ name, is_table, removed, items }) =>
      !(is_table || removed || isInternal(name) || items === 0) &&
      !stages.some(
        (stage) => /^(tables|changes):/.test(stage.name) && stage.reads.includes(name) && stage.state !== "removed",
      ),
  );
  if (!mayEdit || raw.length === 0) return null;
  return (
    <Spoiler
      maxHeight={170}
      showLabel={t(`Show all ${raw.length}`, `显示全部 ${raw.length} 个`)}
      hideLabel={t("Show fewer", "收起")}
    >
      <SimpleGrid cols={{ base: 1, lg: Math.min(2, raw.length) }}>
        {raw.map(({ name, items }) => (
          <Paper key={name} p="sm" bg="var(--mantine-primary-color-light)">
            <Group wrap="nowrap" gap="sm">
              <ThemeIcon size="lg">
                <IconWand size={20} />
              </ThemeIcon>
              <div style={{ flex: 1, overflowWrap: "anywhere" }}>
                <Text fw={600}>{t(`Suggestions are waiting for ${name}`, `${name} 的规则建议已就绪`)}</Text>
                <Text size="sm">
                  {t(
                    `It has ${format.compact(items)} ${items === 1 ? "line" : "lines"} and no table yet.`,
                    `已有 ${format.compact(items)} 行日志，还没有表。`,
                  )}
                </Text>
              </div>
              <Button
                component={Link}
                to={newTablePath(name)}
                aria-label={t(`Make a table from ${name}`, `用 ${name} 建表`)}
              >
                {t("Make a table", "建表")}
              </Button>
            </Group>
          </Paper>
        ))}
      </SimpleGrid>
    </Spoiler>
  );
}
