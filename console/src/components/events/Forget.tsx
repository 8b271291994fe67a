import { Button, Text } from "@mantine/core";
import { modals } from "@mantine/modals";
import type { ReactNode } from "react";
import { api } from "../../api/client";
import { useMay } from "../../api/session";
import { useT } from "../../language";

interface Props {
  name: string;
  isTopic?: boolean;
  /** What will follow, for what is neither a stage nor a topic. */
  effect?: string;
}

/** Lets an admin delete what is left of a removed stage, topic or worker. */
export function Forget({ name, isTopic, effect }: Props): ReactNode {
  const [t, isAdmin] = [useT(), useMay("admin")];
  const forget = api.useMutation("delete", "/api/v1/removed/{name}");
  const deletion = isTopic
    ? t("All that it holds is deleted. This cannot be undone.", "其中的数据将全部删除，且无法恢复。")
    : t("Its position and counts are deleted. This cannot be undone.", "它的读取位置和计数将被删除，且无法恢复。");
  const ask = (): string =>
    modals.openConfirmModal({
      title: t(`Forget ${name}?`, `清除 ${name}？`),
      children: <Text size="sm">{effect ?? deletion}</Text>,
      labels: { confirm: t("Forget", "清除"), cancel: t("Cancel", "取消") },
      confirmProps: { color: "red" },
      closeButtonProps: { "aria-label": t("Close", "关闭") },
      onConfirm: () => forget.mutate({ params: { path: { name } } }),
    });
  if (!isAdmin) return null;
  return (
    <Button
      size="compact-xs"
      variant="light"
      color="red"
      loading={forget.isPending}
      aria-label={t(`Forget ${name}`, `清除 ${name}`)}
      onClick={ask}
    >
      {t("Forget", "清除")}
    </Button>
  );
}
