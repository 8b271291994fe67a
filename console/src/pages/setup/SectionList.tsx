import { Anchor, Button, Table, Text } from "@mantine/core";
import { IconPlus } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Link } from "react-router";
import { api } from "../../api/client";
import { useMay } from "../../api/session";
import { useFormat } from "../../components/format";
import { Page } from "../../components/Page";
import { Empty, Loaded } from "../../components/states";
import { type Translate, useT } from "../../language";
import { asList, asOptions, asText, asTexts, isOptions } from "./editing/body";
import { Listing } from "./editing/Listing";
import { Standing } from "./editing/Standing";
import { labelOf } from "./form/words";
import { pathOf, type Section } from "./sections";

const RECIPIENTS = ["email", "sms", "webhook", "slack", "dingtalk", "wecom", "feishu", "alertmanager"];
const PLACES = [
  "paths",
  "listen",
  "path",
  "dir",
  "url",
  "urls",
  "endpoints",
  "brokers",
  "email",
  "sms",
  "retention",
  "max_size",
];

function typeOf(t: Translate, section: string, body: unknown): string {
  const options = asOptions(body);
  if (section === "lists") return t(`list of ${asList(body).length}`, `${asList(body).length} 条`);
  if (section === "topics") return asText(options.store ?? "disk");
  if (section === "changes") return asText(options.format);
  if (section === "tenants") return t("tenant", "租户");
  if (section !== "contacts") return asText(options.type);
  return RECIPIENTS.flatMap((key) => (key in options ? labelOf(t, key) : [])).join(", ");
}

function detailsOf(section: string, body: unknown): string {
  if (!isOptions(body)) return asTexts(body).slice(0, 20).join(", ");
  if (section === "changes") return asText(body.from);
  if (section === "tenants") return Object.keys(asOptions(body.tables)).join(", ");
  const places = PLACES.flatMap((key) => asTexts(body[key])).join(", ");
  return section === "sinks" ? [asTexts(body.from).join(", "), places].filter(Boolean).join(" → ") : places;
}

export function SectionList({ section }: { section: Section }): ReactNode {
  const [t, format, mayAdd, { key, related }] = [useT(), useFormat(), useMay(section.maker), section];
  const query = api.useQuery("get", "/api/v1/definitions", { params: { query: { section: key } } });
  const status = api.useQuery("get", "/api/v1/status", {}, { refetchInterval: 3000 });
  const stages = new Map(status.data?.stages.map((stage) => [stage.name, stage]));
  const troublesOf = (name: string): string[] =>
    key === "contacts"
      ? (stages.get("alerting:outbox")?.troubles.filter((text) => text.includes(`\`${name}\``)) ?? [])
      : [];
  const actions = (
    <>
      {related && (
        <Button variant="default" component={Link} to={related.to}>
          {related.label}
        </Button>
      )}
      {mayAdd && (
        <Button component={Link} to="?new=1" leftSection={<IconPlus size={16} />}>
          {section.newTitle}
        </Button>
      )}
    </>
  );
  const heads = [
    t("Name", "名称"),
    t("Type", "类型"),
    t("Details", "详情"),
    t("State", "状态"),
    t("Changed", "修改时间"),
  ];
  return (
    <Page title={section.title} about={section.about} actions={actions}>
      <Loaded query={query}>
        {(definitions) =>
          definitions.length === 0 ? (
            <Empty
              title={section.empty}
              hint={
                mayAdd
                  ? t(
                      `“${section.newTitle}” adds one, with no restart.`,
                      `点击“${section.newTitle}”即可添加，无需重启。`,
                    )
                  : t("An admin can add one.", "管理员可以添加。")
              }
            />
          ) : (
            <Listing heads={heads} items={definitions}>
              {(definition) => {
                const { name, time, author } = definition;
                const body = definition.body ?? definition.draft?.body;
                return (
                  <Table.Tr key={name}>
                    <Table.Td>
                      <Anchor component={Link} to={pathOf(key, name)} fw={600} size="sm">
                        {name}
                      </Anchor>
                    </Table.Td>
                    <Table.Td>{typeOf(t, key, body)}</Table.Td>
                    <Table.Td maw={380}>
                      <Text size="xs" ff="monospace" truncate>
                        {detailsOf(key, body)}
                      </Text>
                    </Table.Td>
                    <Table.Td>
                      <Standing
                        definition={definition}
                        stage={stages.get(`${section.stage}${name}`)}
                        troubles={troublesOf(name)}
                      />
                    </Table.Td>
                    <Table.Td c="dimmed">{time && `${format.ago(time)} · ${author}`}</Table.Td>
                  </Table.Tr>
                );
              }}
            </Listing>
          )
        }
      </Loaded>
    </Page>
  );
}
