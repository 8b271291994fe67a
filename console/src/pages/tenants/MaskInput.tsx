import { Group, NativeSelect, TextInput } from "@mantine/core";
import type { ReactNode } from "react";
import { type Translate, useT } from "../../language";
import { asOptions, asText, changed, isOptions } from "../setup/editing/body";

interface Kind {
  label: string;
  /** The mask when it has just been chosen. */
  blank: unknown;
  /** The labels of its options, by key. */
  options?: Record<string, string>;
}

const NUMBERS = ["first", "last", "length"];

function kindsOf(t: Translate): Record<string, Kind> {
  const length = t("Length", "长度");
  const hash = { salt: t("Salt", "盐"), length };
  return {
    "": { label: t("None", "无"), blank: undefined },
    default: { label: t("Hide: * or 0", "隐藏：* 或 0"), blank: "default" },
    drop: { label: t("Drop the column", "去掉该列"), blank: "drop" },
    replace: { label: t("Replace with a value", "替换为固定值"), blank: { replace: "" } },
    keep: {
      label: t("Keep the ends", "保留首尾"),
      blank: { keep: { last: 4 } },
      options: { first: t("First", "开头字符数"), last: t("Last", "末尾字符数") },
    },
    regex: {
      label: t("Regex", "正则表达式"),
      blank: { regex: { pattern: "(.).*", with: "$1…" } },
      options: { pattern: t("Pattern", "模式"), with: t("Result", "结果") },
    },
    hmac: { label: "HMAC-SHA-256", blank: { hmac: {} }, options: { secret: t("Secret", "密钥"), length } },
    md5: { label: "MD5", blank: "md5", options: hash },
    murmur3: { label: "MurmurHash3", blank: "murmur3", options: hash },
  };
}

interface Props {
  column: string;
  value: unknown;
  readOnly: boolean;
  onChange: (mask: unknown) => void;
}

/** One column's mask. A kind or an option that is not offered, as an admin may have set, stays as it is. */
export function MaskInput({ column, value, readOnly, onChange }: Props): ReactNode {
  const t = useT();
  const [kind = "", given] = isOptions(value) ? (Object.entries(value)[0] ?? []) : [asText(value)];
  const kinds = kindsOf(t);
  kinds[kind] ??= { label: kind, blank: value };
  const input = (label: string, text: unknown, set: (text: string) => unknown): ReactNode => (
    <TextInput
      key={label}
      aria-label={`${column}: ${label}`}
      leftSection={label}
      leftSectionWidth={76}
      leftSectionProps={{ style: { fontSize: "var(--mantine-font-size-xs)" } }}
      autoComplete="off"
      w={220}
      readOnly={readOnly}
      value={asText(text)}
      onChange={(event) => onChange({ [kind]: set(event.currentTarget.value) })}
    />
  );
  return (
    <Group gap="xs">
      <NativeSelect
        aria-label={t(`Mask of ${column}`, `${column} 的脱敏方式`)}
        disabled={readOnly}
        data={Object.entries(kinds).map(([value, { label }]) => ({ value, label }))}
        value={kind}
        onChange={(event) => onChange(kinds[event.currentTarget.value]?.blank)}
      />
      {kind === "replace" && input(t("Value", "值"), given, (text) => text)}
      {Object.entries(kinds[kind].options ?? {}).map(([key, label]) =>
        input(label, asOptions(given)[key], (text) =>
          changed(asOptions(given), { [key]: NUMBERS.includes(key) && /^\d+$/.test(text) ? Number(text) : text }),
        ),
      )}
    </Group>
  );
}
