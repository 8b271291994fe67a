import { Button, Card, Group, Select, Table, TextInput } from "@mantine/core";
import { useSetState } from "@mantine/hooks";
import type { FormEvent, ReactNode } from "react";
import { messageOf } from "../../api/client";
import { useFormat } from "../../components/format";
import { useT } from "../../language";
import { useConfirm } from "../setup/editing/confirm";

interface FormProps {
  /** How long a token lasts, unless the user chooses otherwise. */
  life: string;
  making: { error: unknown; isPending: boolean };
  onMake: (token: { name: string; expires_in: string | null }, then: { onSuccess: () => void }) => void;
  /** The fields that this kind of token adds. */
  children: ReactNode;
}

/** Makes a token for the API, or one for enrolment. */
export function TokenForm({ life: usual, making, onMake, children }: FormProps): ReactNode {
  const [t, [{ name, life }, set]] = [useT(), useSetState({ name: "", life: usual })];
  const lives = [
    ...[7, 30, 90, 365].map((days) => ({ value: `${days}d`, label: t(`in ${days} days`, `${days} 天后`) })),
    { value: "never", label: t("never", "永不") },
  ];
  const submit = (event: FormEvent): void => {
    event.preventDefault();
    onMake({ name, expires_in: life === "never" ? null : life }, { onSuccess: () => set({ name: "" }) });
  };
  return (
    <Card withBorder component="form" onSubmit={submit}>
      <Group gap="xs" align="flex-start">
        <TextInput
          label={t("What it is for", "用途")}
          required
          w={260}
          value={name}
          onChange={(event) => set({ name: event.currentTarget.value })}
          error={making.error ? messageOf(making.error) : undefined}
        />
        {children}
        <Select
          label={t("Expires", "过期")}
          w={140}
          data={lives}
          allowDeselect={false}
          value={life}
          onChange={(next) => set({ life: next ?? life })}
        />
        <Button type="submit" mt={25} loading={making.isPending}>
          {t("Make a token", "创建令牌")}
        </Button>
      </Group>
    </Card>
  );
}

interface EndProps {
  token: { name: string; expires?: string | null };
  /** What follows from revoking it. */
  effect: string;
  onRevoke: () => void;
}

/** The last cells of a token's row: when it expires, and a way to revoke it. */
export function TokenEnd({ token: { name, expires }, effect, onRevoke }: EndProps): ReactNode {
  const [t, format, confirm] = [useT(), useFormat(), useConfirm()];
  const verb = t("Revoke", "吊销");
  const ask = (): void =>
    confirm({ title: t(`Revoke ${name}?`, `吊销 ${name}？`), text: effect, verb, onConfirm: onRevoke });
  return (
    <>
      <Table.Td>{expires ? format.time(expires) : t("never", "永不")}</Table.Td>
      <Table.Td ta="right">
        <Button size="compact-sm" variant="subtle" color="red" c="red" onClick={ask}>
          {verb}
        </Button>
      </Table.Td>
    </>
  );
}
