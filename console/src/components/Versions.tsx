import { Badge, Box, Button, Card, Drawer, Group, Stack, Text } from "@mantine/core";
import { type UseDisclosureReturnValue, useDisclosure } from "@mantine/hooks";
import { IconHistory } from "@tabler/icons-react";
import { diffLines } from "diff";
import type { ReactNode } from "react";
import { stringify } from "yaml";
import { api } from "../api/client";
import { useT } from "../language";
import { useFormat } from "./format";
import { Empty, Loaded, type Query } from "./states";

/** Two definitions as YAML, with what was added and removed marked. Null is none. */
export function Difference({ before, after }: { before: unknown; after: unknown }): ReactNode {
  const text = (body: unknown): string =>
    body === null || body === undefined ? "" : stringify(body, { lineWidth: 0 });
  let place = 0;
  return (
    <Box ff="monospace" fz="xs" style={{ whiteSpace: "pre-wrap", overflowWrap: "anywhere" }}>
      {diffLines(text(before), text(after)).map(({ added, removed, value }) => (
        <Box
          key={place++}
          bg={added ? "var(--mantine-color-green-light)" : removed ? "var(--mantine-color-red-light)" : undefined}
        >
          {value.trimEnd().replace(/^/gm, added ? "+ " : removed ? "- " : "  ")}
        </Box>
      ))}
    </Box>
  );
}

interface DrawerProps {
  name: string;
  disclosure: UseDisclosureReturnValue;
  /** Newest first. */
  query: Query<{ version: number; body?: unknown; author: string; time: string; note: string }[]>;
  isBusy: boolean;
  onRollBack?: (version: number, body: unknown) => void;
}

/** A button that opens a list of versions, with a way back to each. */
export function VersionsDrawer({ name, disclosure, query, isBusy, onRollBack }: DrawerProps): ReactNode {
  const [t, format, [opened, { open, close }]] = [useT(), useFormat(), disclosure];
  return (
    <>
      <Button variant="default" leftSection={<IconHistory size={16} />} onClick={open}>
        {t("Versions", "版本")}
      </Button>
      <Drawer
        opened={opened}
        onClose={close}
        position="right"
        size="lg"
        title={t(`Versions of ${name}`, `${name} 的版本`)}
        closeButtonProps={{ "aria-label": t("Close", "关闭") }}
      >
        <Loaded query={query}>
          {(versions) => (
            <Stack>
              {versions.length === 0 && <Empty title={t("Nothing has been published yet", "还没有发布过")} />}
              {versions.map(({ version, body, author, time, note }, at) => (
                <Card key={version} withBorder padding="sm">
                  <Group justify="space-between" mb="xs">
                    <Text size="sm">
                      <b>v{version}</b> · {author} · {format.time(time)} {note && `· ${note}`}
                    </Text>
                    {at === 0 && body !== null && <Badge variant="light">{t("live", "当前")}</Badge>}
                    {body === null && <Badge color="gray">{t("deleted", "已删除")}</Badge>}
                    {at > 0 && body !== null && onRollBack && (
                      <Button
                        size="compact-sm"
                        variant="light"
                        loading={isBusy}
                        onClick={() => onRollBack(version, body)}
                      >
                        {t("Roll back to this", "回滚到此版本")}
                      </Button>
                    )}
                  </Group>
                  <Difference before={versions[at + 1]?.body} after={body} />
                </Card>
              ))}
            </Stack>
          )}
        </Loaded>
      </Drawer>
    </>
  );
}

interface Props {
  section: string;
  name: string;
  editable: boolean;
  /** Is given the body that now runs. */
  onRolledBack?: (body: unknown) => void;
}

/** A definition's versions. */
export function Versions({ section, name, editable, onRolledBack }: Props): ReactNode {
  const [disclosure, params] = [useDisclosure(), { path: { section, name } }];
  const [enabled] = disclosure;
  const query = api.useQuery("get", "/api/v1/definitions/{section}/{name}/versions", { params }, { enabled });
  const post = api.useMutation("post", "/api/v1/definitions/{section}/{name}/rollback");
  const rollBack = (version: number, body: unknown): void =>
    post.mutate({ params, body: { version } }, { onSuccess: () => onRolledBack?.(body) });
  return (
    <VersionsDrawer
      name={name}
      disclosure={disclosure}
      query={query}
      isBusy={post.isPending}
      onRollBack={editable ? rollBack : undefined}
    />
  );
}
