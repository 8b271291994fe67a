import { Text } from "@mantine/core";
import type { ReactNode } from "react";
import { Prose } from "../pages/setup/editing/Flaws";

/** The server's messages about one thing, each once. */
export function Troubles({ messages = [], color = "red" }: { messages?: string[]; color?: string }): ReactNode {
  return [...new Set(messages)].map((message) => (
    <Text
      key={message}
      size="xs"
      mt={2}
      c={`var(--mantine-color-${color}-text)`}
      style={{ whiteSpace: "pre-wrap", overflowWrap: "anywhere" }}
    >
      <Prose>{message.trim()}</Prose>
    </Text>
  ));
}
