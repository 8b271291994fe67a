import { Alert, Button, Stack, Text } from "@mantine/core";
import { IconPlayerPlay } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Section } from "../../components/events/Section";
import { useFormat } from "../../components/format";
import { AnswerGrid } from "../../components/sql/AnswerGrid";
import type { Preview } from "../../components/sql/answer";
import { Rejection } from "../../components/sql/Rejection";
import { Troubles } from "../../components/Troubles";
import { useT } from "../../language";

function Outcome({ preview: { tried, answer, dead, failures } }: { preview: Preview }): ReactNode {
  const [t, { number }] = [useT(), useFormat()];
  const [read, made] = [number(tried), number(answer.rows.length)];
  return (
    <>
      <Text size="sm" role="status">
        {answer.is_cut
          ? t(`${read} in; the first ${made} out are shown`, `输入 ${read} 条，显示输出的前 ${made} 行`)
          : t(`${read} in, ${made} out`, `输入 ${read} 条，输出 ${made} 行`)}
      </Text>
      {dead > 0 && (
        <Alert color="red" p="sm" title={t(`${number(dead)} would go to dead letters`, `${number(dead)} 条会进入死信`)}>
          <Troubles messages={failures} />
        </Alert>
      )}
      {answer.columns.length > 0 && <AnswerGrid answer={answer} />}
    </>
  );
}

interface Props {
  preview: { data: Preview | undefined; error: unknown; isPending: boolean; isIdle: boolean };
  /** The flow is no longer the one that was previewed. */
  isStale: boolean;
  onRun: () => void;
}

export function PreviewCard({ preview: { data, error, isPending, isIdle }, isStale, onRun }: Props): ReactNode {
  const t = useT();
  const button = (
    <Button size="xs" variant="light" leftSection={<IconPlayerPlay size={14} />} loading={isPending} onClick={onRun}>
      {t("Preview", "预览")}
    </Button>
  );
  return (
    <Section title={t("Preview", "预览")} aside={button}>
      <Stack gap="xs">
        <Text size="xs" c="dimmed">
          {t(
            "Runs it on the latest rows of its inputs, as if those then ended. Nothing is stored.",
            "用各输入最新的行试运行，并假定输入到此结束。不会保存任何数据。",
          )}
        </Text>
        {isStale && !isIdle && (
          <Alert color="yellow" p="xs">
            {t("The flow has changed since this preview.", "预览之后，流计算已有改动。")}
          </Alert>
        )}
        <Rejection error={error} />
        {data && <Outcome preview={data} />}
      </Stack>
    </Section>
  );
}
