import { Alert, Button, Code, Drawer, Group, Pagination, Stack, Table, Text, Title } from "@mantine/core";
import { IconDownload } from "@tabler/icons-react";
import { type ReactNode, useState } from "react";
import type { Schemas } from "../../api/client";
import { type Origin, useSamples } from "../../api/samples";
import { useT } from "../../language";
import { useFormat } from "../format";
import { LogText } from "../LogText";
import { Failure } from "../states";
import { download } from "./download";
import { Marked } from "./Marked";

/** A long text is laid out a part at a time. */
const PART = 10_000;
/** The most that the server gives of one text. */
const LENGTH_MAX = 8 << 20;

type Event = Schemas["Sample"] & { fromEnd?: number };

interface Props extends Origin {
  event: Event;
  /** What it was found by. */
  search: string;
}

export function Fields({ title, fields }: { title: string; fields: (string | null)[][] }): ReactNode {
  if (fields.length === 0) return null;
  return (
    <div>
      <Title order={3} size="h6" mb={4}>
        {title}
      </Title>
      <Table aria-label={title} layout="fixed" verticalSpacing={4} withTableBorder>
        <Table.Tbody>
          {fields.map(([name, value]) => (
            <Table.Tr key={name}>
              <Table.Th scope="row" w="28%" style={{ verticalAlign: "top" }}>
                <LogText>{name ?? ""}</LogText>
              </Table.Th>
              <Table.Td c={value === null ? "dimmed" : undefined}>
                <LogText>{value ?? "null"}</LogText>
              </Table.Td>
            </Table.Tr>
          ))}
        </Table.Tbody>
      </Table>
    </div>
  );
}

function Body({ topic, tenant, event, search }: Props): ReactNode {
  const [t, format, { partition, offset, fromEnd = 0 }] = [useT(), useFormat(), event];
  const [part, setPart] = useState(1);
  const isCut = (text: string): boolean => text.endsWith("…") && new Blob([text]).size < event.length;
  const query = { partition, before: offset + 1, limit: fromEnd + 1, search, length: LENGTH_MAX };
  const whole = useSamples({ topic, tenant }, query, isCut(event.text));
  const found = whole.data?.events[0];
  const text = found?.offset === offset ? found.text : event.text;
  return (
    <Stack>
      <Text size="sm" c="dimmed">
        {format.time(event.time)} · {t("partition", "分区")} {partition} · {t("offset", "偏移量")} {offset} ·{" "}
        {format.bytes(event.length)}
      </Text>
      <Fields title={t("Columns", "列")} fields={event.values} />
      <Fields title={t("Headers", "头部")} fields={Object.entries(event.headers)} />
      <Group justify="space-between">
        <Title order={3} size="h6">
          {t("Full text", "完整文本")}
        </Title>
        {text.length > PART && (
          <Pagination
            size="xs"
            total={Math.ceil(text.length / PART)}
            value={part}
            onChange={setPart}
            withControls={false}
            getItemProps={(page) => ({ "aria-label": t(`Part ${page}`, `第 ${page} 段`) })}
          />
        )}
        <Button
          size="compact-sm"
          variant="default"
          leftSection={<IconDownload size={14} />}
          loading={whole.isLoading}
          onClick={() => download(`${topic}-${partition}-${offset}.txt`, "text/plain", text)}
        >
          {t("Download", "下载")}
        </Button>
      </Group>
      {whole.error && <Failure error={whole.error} retry={whole.refetch} />}
      {whole.data && isCut(text) && (
        <Alert color="yellow" p="xs">
          {t(
            "This is only its start. The rest has expired, or is too long to be sent.",
            "这里只有开头部分，其余内容已过期或过长。",
          )}
        </Alert>
      )}
      <Code block style={{ whiteSpace: "pre-wrap", wordBreak: "break-all" }}>
        <Marked text={text.slice((part - 1) * PART, part * PART)} search={search} length={PART} />
      </Code>
    </Stack>
  );
}

/** An event's headers and all of its text, in a drawer that is open while there is an event. */
export function Details(props: Omit<Props, "event"> & { event?: Event; onClose: () => void }): ReactNode {
  const [t, { event, onClose, ...rest }] = [useT(), props];
  return (
    <Drawer
      opened={event !== undefined}
      onClose={onClose}
      position="right"
      size="xl"
      title={t("Details", "详情")}
      closeButtonProps={{ "aria-label": t("Close", "关闭") }}
    >
      {event && <Body {...rest} event={event} />}
    </Drawer>
  );
}
