import { Badge, Group, Text } from "@mantine/core";
import type { ReactNode } from "react";
import type { Schemas } from "../../../api/client";
import { useT } from "../../../language";
import { Prose } from "./Flaws";

interface Props {
  definition: Schemas["Definition"];
  stage?: Pick<Schemas["Stage"], "state" | "troubles">;
  troubles?: string[];
}

/** Whether a definition runs, where it comes from, and what is wrong with it. */
export function Standing({ definition, stage, troubles = [] }: Props): ReactNode {
  const t = useT();
  const states: Record<string, [string, string]> = {
    running: ["green", t("running", "运行中")],
    waiting: ["yellow", t("waiting", "等待中")],
    failing: ["red", t("failing", "故障")],
    finished: ["gray", t("finished", "已结束")],
    aside: ["red", t("not running", "未运行")],
  };
  const state = definition.problem ? "aside" : troubles.length > 0 ? "failing" : stage?.state;
  const [color, label] = states[state ?? ""] ?? ["green", t("published", "已发布")];
  const notes = new Set([definition.problem ?? "", ...(stage?.troubles ?? []), ...troubles].filter(Boolean));
  return (
    <div>
      <Group gap={6}>
        {definition.body != null && (
          <Badge variant="light" color={color}>
            {label}
          </Badge>
        )}
        {definition.draft && (
          <Badge variant="light" color="yellow">
            {t("draft", "草稿")}
          </Badge>
        )}
        {definition.in_file && (
          <Badge variant="light" color="gray">
            {t("in the file", "来自文件")}
          </Badge>
        )}
      </Group>
      {[...notes].map((note) => (
        <Text
          key={note}
          size="xs"
          mt={4}
          maw={420}
          c={color === "red" ? "red" : "dimmed"}
          style={{ overflowWrap: "anywhere" }}
        >
          <Prose>{note}</Prose>
        </Text>
      ))}
    </div>
  );
}
