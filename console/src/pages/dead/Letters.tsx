import { Anchor, Badge, Checkbox, Table, Text } from "@mantine/core";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { useMay } from "../../api/session";
import { flowOf } from "../../components/events/flows";
import { partsOf, pathTo, stagePath } from "../../components/events/links";
import { Marked } from "../../components/events/Marked";
import { useFormat } from "../../components/format";
import { useT } from "../../language";

type Letter = Schemas["DeadLetter"];

interface Props {
  letters: Letter[];
  search: string;
  /** Offsets in `_dead`. */
  chosen: number[];
  onChoose: (offsets: number[]) => void;
  onOpen: (letter: Letter) => void;
}

function canResend({ target, resent }: Letter): boolean {
  return Boolean(target) && !resent;
}

/** A link to what has to be mended before the letter is sent again. */
function Culprit({ letter: { target, stage } }: { letter: Letter }): ReactNode {
  const [t, [kind, name]] = [useT(), partsOf(target ?? stage)];
  const to = kind === "table" ? pathTo("/rules", name) : stagePath(target ?? stage);
  const shown = flowOf(target ?? stage) ?? name;
  if (!to) return null;
  return (
    <Anchor component={Link} to={to} size="xs">
      {kind === "table" ? t(`Rules of ${name}`, `${name} 的规则`) : t(`Open ${shown}`, `打开 ${shown}`)}
    </Anchor>
  );
}

export function Letters({ letters, search, chosen, onChoose, onOpen }: Props): ReactNode {
  const [t, format, mayEdit] = [useT(), useFormat(), useMay("editor")];
  const offered = letters.filter(canResend).map(({ event }) => event.offset);
  const ticked = offered.filter((offset) => chosen.includes(offset)).length;
  const choose = (offsets: number[], isOn: boolean): void =>
    onChoose([...chosen.filter((offset) => !offsets.includes(offset)), ...(isOn ? offsets : [])]);
  const row = (letter: Letter): ReactNode => {
    const { event, reason, stage, origin } = letter;
    return (
      <Table.Tr key={event.offset} style={{ verticalAlign: "top", overflowWrap: "anywhere" }}>
        {mayEdit && (
          <Table.Td>
            <Checkbox
              aria-label={t(`Choose letter ${event.offset}`, `选择死信 ${event.offset}`)}
              disabled={!canResend(letter)}
              checked={chosen.includes(event.offset)}
              onChange={({ currentTarget }) => choose([event.offset], currentTarget.checked)}
            />
          </Table.Td>
        )}
        <Table.Td>
          <Anchor
            component="button"
            size="sm"
            display="block"
            aria-label={t(`Details of letter ${event.offset}`, `死信 ${event.offset} 的详情`)}
            onClick={() => onOpen(letter)}
          >
            {format.time(event.time)}
          </Anchor>
          {letter.resent && <Badge variant="light">{t("resent", "已重发")}</Badge>}
          {!letter.target && <Badge variant="default">{t("cannot be resent", "无法重发")}</Badge>}
        </Table.Td>
        <Table.Td>
          <Text size="sm">
            <Marked text={reason} search={search} length={300} />
          </Text>
          <Culprit letter={letter} />
        </Table.Td>
        <Table.Td ff="monospace" fz="xs">
          <Marked text={event.text} search={search} length={240} />
        </Table.Td>
        <Table.Td>
          {stage}
          <Text size="xs" c="dimmed" title={origin ? t("topic/partition/offset", "主题/分区/偏移量") : undefined}>
            {origin ?? event.headers.file}
          </Text>
        </Table.Td>
      </Table.Tr>
    );
  };
  return (
    <Table.ScrollContainer minWidth={860} type="native">
      <Table layout="fixed" highlightOnHover aria-label={t("Dead letters", "死信")}>
        <Table.Thead>
          <Table.Tr>
            {mayEdit && (
              <Table.Th w={40}>
                <Checkbox
                  aria-label={t("Choose all on this page", "选择本页全部")}
                  disabled={offered.length === 0}
                  checked={ticked > 0 && ticked === offered.length}
                  indeterminate={ticked > 0 && ticked < offered.length}
                  onChange={() => choose(offered, ticked < offered.length)}
                />
              </Table.Th>
            )}
            <Table.Th w={176}>{t("Event time", "事件时间")}</Table.Th>
            <Table.Th>{t("Reason", "原因")}</Table.Th>
            <Table.Th>{t("Line", "内容")}</Table.Th>
            <Table.Th w={170}>{t("Stage and origin", "阶段与来源")}</Table.Th>
          </Table.Tr>
        </Table.Thead>
        <Table.Tbody>{letters.map(row)}</Table.Tbody>
      </Table>
    </Table.ScrollContainer>
  );
}
