import { Autocomplete, Button, Checkbox, Modal, Stack, TagsInput } from "@mantine/core";
import { useSetState } from "@mantine/hooks";
import { notifications } from "@mantine/notifications";
import type { ReactNode } from "react";
import { api, flawsOf, type Schemas } from "../../api/client";
import { Failure } from "../../components/states";
import { useT } from "../../language";
import { asOptions } from "../setup/editing/body";
import { Prose } from "../setup/editing/Flaws";
import { flawAt } from "../setup/editing/fields";

interface Props {
  capture: Schemas["Capture"];
  initial: string[];
  onClose: () => void;
}

export function SnapshotForm({ capture, initial, onClose }: Props): ReactNode {
  const [t, { name }] = [useT(), capture];
  const [{ tables, to, replace }, set] = useSetState({ tables: initial, to: "", replace: false });
  const topics = api.useQuery("get", "/api/v1/definitions", { params: { query: { section: "topics" } } });
  const request = api.useMutation("post", "/api/v1/captures/{name}/snapshots", { meta: { quiet: true } });
  const flaws = flawsOf(request.error);
  const onSuccess = (): void => {
    notifications.show({ color: "green", message: t("The snapshot is requested", "已请求快照") });
    onClose();
  };
  const body = { tables, to: to.trim() || null, replace };
  return (
    <Modal
      opened
      onClose={onClose}
      title={t(`Snapshot of ${name}`, `${name} 的快照`)}
      closeButtonProps={{ "aria-label": t("Close", "关闭") }}
    >
      <Stack>
        <TagsInput
          label={t("Tables", "表")}
          description={t("Names, with * for any text.", "表名，可用 * 匹配任意文本。")}
          placeholder={tables.length === 0 ? t("All tables", "所有表") : undefined}
          data={capture.tables.map((table) => table.name)}
          limit={50}
          value={tables}
          onChange={(next) => set({ tables: next })}
          error={flawAt(flaws, "tables")}
        />
        <Autocomplete
          label={t("To another topic", "写入其他主题")}
          description={<Prose>{t("Its settings must have `rows: true`.", "该主题须设置 `rows: true`。")}</Prose>}
          placeholder={t("The source's own", "数据源自己的主题")}
          data={topics.data?.filter((topic) => asOptions(topic.body).rows === true).map((topic) => topic.name)}
          value={to}
          onChange={(next) => set({ to: next })}
          error={flawAt(flaws, "to")}
        />
        <Checkbox
          label={t("Replace", "替换")}
          description={t(
            "Writes a truncate first, so that readers drop the rows that they have.",
            "先写入一条 truncate，让下游清空已有的行。",
          )}
          checked={replace}
          onChange={(event) => set({ replace: event.currentTarget.checked })}
        />
        {request.error && !flawAt(flaws, "tables", "to") && <Failure error={request.error} />}
        <Button
          loading={request.isPending}
          onClick={() => request.mutate({ params: { path: { name } }, body }, { onSuccess })}
        >
          {tables.length === 0 ? t("Load all tables", "加载所有表") : t("Load these tables", "加载这些表")}
        </Button>
      </Stack>
    </Modal>
  );
}
