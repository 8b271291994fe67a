import { Progress, Text } from "@mantine/core";
import type { ReactNode } from "react";
import type { Schemas } from "../api/client";
import { useT } from "../language";
import { useFormat } from "./format";
import { Troubles } from "./Troubles";

export function SnapshotBar({ snapshot }: { snapshot: Schemas["Snapshot"] }): ReactNode {
  const [t, format, { rows, estimate, to, only_for, failing }] = [useT(), useFormat(), snapshot];
  // The estimate may be too low, or 0 for a table that was never analysed.
  const isKnown = estimate > rows;
  const [read, all, target] = [format.number(rows), format.number(estimate), only_for ?? to];
  return (
    <div>
      <Progress
        miw={140}
        value={isKnown ? (100 * rows) / estimate : rows > 0 ? 100 : 0}
        animated={!isKnown && !failing}
        color={failing ? "red" : undefined}
        aria-label={t("Snapshot", "快照")}
      />
      <Text size="xs" c="dimmed">
        {isKnown
          ? t(`${read} of about ${all} rows`, `${read} 行，共约 ${all} 行`)
          : t(`${read} rows so far`, `已读 ${read} 行`)}
        {target && ` → ${target}`}
      </Text>
      <Troubles messages={failing ? [failing] : []} />
    </div>
  );
}
