import { Badge, Button, Group, Stack, Text } from "@mantine/core";
import { IconDownload, IconPlayerPause, IconPlayerPlay } from "@tabler/icons-react";
import { type ReactNode, useDeferredValue, useState } from "react";
import type { Schemas } from "../../api/client";
import type { Origin } from "../../api/samples";
import { useT } from "../../language";
import { Empty, Loaded } from "../states";
import { cellsOf, columnsOf } from "./columns";
import { toCsv } from "./csv";
import { Details } from "./Details";
import { download } from "./download";
import { BUFFER_MAX, type Entry, useFeed } from "./feed";
import { Grid } from "./Grid";
import { SearchBox } from "./SearchBox";

interface Props extends Origin {
  /** A table's columns. Without them, the topic holds lines. */
  schema?: Schemas["Column"][];
}

function Results({ topic, tenant, schema, search }: Props & { search: string }): ReactNode {
  const [t, feed] = [useT(), useFeed({ topic, tenant }, search)];
  const [paused, setPaused] = useState<Entry[]>();
  const [opened, setOpened] = useState<Entry>();
  // In a flood, typing and clicking go before the rendering of rows.
  const live = useDeferredValue(feed.data);
  const shown = paused ?? live;
  const entries = shown ?? [];
  const columns = schema && columnsOf(schema, entries);
  const save = (all: Schemas["Column"][]): void => {
    const rows = entries.map((entry) => [entry.time, entry.headers.host ?? null, ...cellsOf(entry, all)]);
    download(`${topic}.csv`, "text/csv", toCsv([["_time", "_host", ...all.map(({ name }) => name)], ...rows]));
  };
  const [color, state] = paused
    ? ["gray", t("paused", "已暂停")]
    : feed.isLive
      ? ["green", t("live", "实时")]
      : ["yellow", t("connecting", "连接中")];
  const notes = [
    entries.length > 0 &&
      t(
        `${entries.length} shown, newest first. The page keeps up to ${BUFFER_MAX}.`,
        `显示 ${entries.length} 条，最新的在前；页面最多保留 ${BUFFER_MAX} 条。`,
      ),
    feed.hasSkipped &&
      t(
        "Some lines came too fast and were skipped here. The topic has them all; search to see fewer.",
        "部分行到达太快，这里已跳过。主题中的数据是完整的，可用搜索缩小范围。",
      ),
    feed.isPartial && t("The search ran out of time before the oldest data.", "搜索已超时，未查到最早的数据。"),
    schema &&
      entries.some(({ length, text }) => length > 4096 && text.endsWith("…")) &&
      t("Values are cut at 4 KiB, in the CSV too.", "过长的值在 4 KiB 处截断，CSV 中也是如此。"),
  ];
  return (
    <>
      <Button
        variant="default"
        disabled={!shown}
        leftSection={paused ? <IconPlayerPlay size={16} /> : <IconPlayerPause size={16} />}
        onClick={() => setPaused(paused ? undefined : entries)}
      >
        {paused ? t("Resume", "继续") : t("Pause", "暂停")}
      </Button>
      <Badge variant="dot" color={color} role="status">
        {state}
      </Badge>
      {columns && (
        <Button
          variant="default"
          ml="auto"
          disabled={entries.length === 0}
          leftSection={<IconDownload size={16} />}
          onClick={() => save(columns)}
        >
          {t("Download CSV", "下载 CSV")}
        </Button>
      )}
      <Stack w="100%" gap={6}>
        <Text size="xs" c="dimmed">
          {notes.filter(Boolean).join(t(" ", ""))}
        </Text>
        <Loaded query={{ ...feed, data: shown }}>
          {() =>
            entries.length > 0 ? (
              <Grid entries={entries} columns={columns} search={search} onOpen={setOpened} />
            ) : (
              <Empty
                title={search ? t("Nothing matches", "没有匹配的内容") : t("Nothing here yet", "还没有数据")}
                hint={t("What arrives from now on shows up here.", "之后到达的数据会显示在这里。")}
              />
            )
          }
        </Loaded>
      </Stack>
      <Details topic={topic} tenant={tenant} event={opened} search={search} onClose={() => setOpened(undefined)} />
    </>
  );
}

/** A topic's newest lines or rows as they arrive, with a search. */
export function LiveEvents(props: Props): ReactNode {
  const [search, setSearch] = useState("");
  return (
    <Group gap="xs">
      <SearchBox onSearch={setSearch} />
      <Results key={`${props.topic}/${search}`} {...props} search={search} />
    </Group>
  );
}
