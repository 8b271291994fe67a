import { Alert, Button, Group, Textarea, TextInput } from "@mantine/core";
import { useClipboard } from "@mantine/hooks";
import { type ReactNode, useRef } from "react";
import { useT } from "../../language";

interface Props {
  label: string;
  about: string;
  value: string;
  onClose: () => void;
}

/** A token, a link or a file that the server gives only once. */
export function Secret({ label, about, value, onClose }: Props): ReactNode {
  const [t, clipboard, input] = [useT(), useClipboard(), useRef<HTMLInputElement & HTMLTextAreaElement>(null)];
  const rows = value.split("\n").length;
  const Field = rows > 1 ? Textarea : TextInput;
  const copy = (): void => {
    // Without https there is no clipboard, and the selection is what is left.
    input.current?.select();
    clipboard.copy(value);
  };
  return (
    <Alert color="green" withCloseButton closeButtonLabel={t("Close", "关闭")} onClose={onClose}>
      <Group gap="xs" align="flex-end">
        <Field
          {...(rows > 1 && { rows })}
          ref={input}
          flex={1}
          label={label}
          description={
            clipboard.error ? t("It is selected: copy it with the keyboard.", "已选中，请用键盘复制。") : about
          }
          readOnly
          value={value}
          onFocus={() => input.current?.select()}
          styles={{ input: { fontFamily: "var(--mantine-font-family-monospace)" } }}
        />
        <Button onClick={copy}>{clipboard.copied ? t("Copied", "已复制") : t("Copy", "复制")}</Button>
      </Group>
    </Alert>
  );
}
