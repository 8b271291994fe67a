import { Alert, Button, Center, Loader, Stack, Text } from "@mantine/core";
import { IconAlertTriangle } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { messageOf } from "../api/client";
import { useT } from "../language";

export function Failure({ error, retry }: { error: unknown; retry?: () => unknown }): ReactNode {
  const t = useT();
  const title =
    error instanceof TypeError ? t("Millrace cannot be reached", "无法连接 Millrace") : t("That failed", "操作失败");
  return (
    <Alert color="red" icon={<IconAlertTriangle />} title={title}>
      <Text size="sm" style={{ whiteSpace: "pre-wrap", overflowWrap: "anywhere" }}>
        {messageOf(error)}
      </Text>
      {retry && (
        <Button mt="xs" size="xs" variant="default" onClick={() => retry()}>
          {t("Try again", "重试")}
        </Button>
      )}
    </Alert>
  );
}

export interface Query<T> {
  data: T | undefined;
  error: unknown;
  refetch: () => unknown;
}

/** A query's result once it is there. Old data stays, under the error, if a refresh fails. */
export function Loaded<T>({ query, children }: { query: Query<T>; children: (data: T) => ReactNode }): ReactNode {
  const t = useT();
  return (
    <>
      {query.error ? <Failure error={query.error} retry={query.refetch} /> : null}
      {query.data !== undefined
        ? children(query.data)
        : !query.error && (
            <Center p="xl">
              <Loader aria-label={t("Loading", "加载中")} />
            </Center>
          )}
    </>
  );
}

/** Says why there is nothing, and what to do next. */
export function Empty({ title, hint, action }: { title: string; hint?: ReactNode; action?: ReactNode }): ReactNode {
  return (
    <Stack align="center" gap="xs" p="xl" ta="center">
      <Text fw={600}>{title}</Text>
      {hint && (
        <Text c="dimmed" size="sm" maw={520} component="div">
          {hint}
        </Text>
      )}
      {action}
    </Stack>
  );
}
