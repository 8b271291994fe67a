import { Alert, Button, Group, Input, Stack, TextInput } from "@mantine/core";
import { useSetState } from "@mantine/hooks";
import { type FormEvent, type ReactNode, useState } from "react";
import { useNavigate } from "react-router";
import { api, flawsOf, messageOf, type Schemas } from "../../api/client";
import { useMay } from "../../api/session";
import { LeaveGuard } from "../../components/LeaveGuard";
import { YamlEditor } from "../../components/YamlEditor";
import { useT } from "../../language";
import { fromYaml, toYaml } from "../rules/yaml";
import { Prose, Refusal } from "../setup/editing/Flaws";
import { labelPath, rememberLabel } from "./fleet";

const EXAMPLE = `sources:
  nginx: { type: tail, paths: ["/var/log/nginx/*.log"] }
sinks:
  bus: { type: kafka, from: nginx, brokers: "k1:9092", topic: nginx }
`;

/** What has been typed, and the version that it started from. */
interface Draft {
  text: string;
  version: number;
}

export function LabelForm({ name, live }: { name?: string; live?: Schemas["LabelVersion"] }): ReactNode {
  const [t, isAdmin, navigate, [draft, setDraft]] = [useT(), useMay("admin"), useNavigate(), useState<Draft>()];
  const [{ label, note, fault }, set] = useSetState({ label: name ?? "", note: "", fault: "" });
  const put = api.useMutation("put", "/api/v1/labels/{name}", { meta: { quiet: true } });
  const latest = { text: live ? toYaml(live.pipeline) : "", version: live?.version ?? 0 };
  const { text, version } = draft ?? latest;
  const nameFlaw = flawsOf(put.error).find(({ section, field }) => !section && field === "name");
  const read = (): Schemas["LabelChange"]["pipeline"] | undefined => {
    try {
      // Through JSON, since an alias can make a value that holds itself.
      return JSON.parse(JSON.stringify(fromYaml(text)));
    } catch (error) {
      set({ fault: messageOf(error) });
    }
  };
  const publish = (event: FormEvent): void => {
    event.preventDefault();
    put.reset();
    const pipeline = read();
    if (pipeline === undefined) return;
    const onSuccess = (published: Schemas["LabelVersion"]): void => {
      rememberLabel(published);
      setDraft(undefined);
      set({ note: "" });
      if (!name) void navigate(labelPath(label), { replace: true, state: "published" });
    };
    put.mutate({ params: { path: { name: label } }, body: { pipeline, version, note } }, { onSuccess });
  };
  const settle = (kept?: Draft): void => {
    setDraft(kept);
    put.reset();
  };
  const edit = (next: string): void => {
    setDraft({ text: next, version });
    set({ fault: "" });
  };
  return (
    <Stack component="form" onSubmit={publish} gap="sm" maw={900}>
      <LeaveGuard isDirty={text !== latest.text} isOwn={({ nextLocation }) => nextLocation.state === "published"} />
      {!name && (
        <TextInput
          label={t("Label", "标签")}
          required
          maw={320}
          value={label}
          onChange={(event) => set({ label: event.currentTarget.value.trim() })}
          error={nameFlaw && <Prose>{nameFlaw.message}</Prose>}
        />
      )}
      {version !== latest.version && !put.isPending && (
        <Alert color="yellow" title={t("The pipeline has changed since you began", "开始编辑后，管道已被更改")}>
          <Group gap="xs">
            <Button size="xs" variant="default" onClick={() => settle(undefined)}>
              {t("Drop my changes", "放弃我的更改")}
            </Button>
            <Button size="xs" variant="default" onClick={() => settle({ text, version: latest.version })}>
              {t("Keep mine, to replace it", "保留我的更改并替换它")}
            </Button>
          </Group>
        </Alert>
      )}
      <Input.Wrapper
        label={t("Pipeline", "管道")}
        labelElement="div"
        description={t(
          "Sections, as in a configuration file. Paths and secrets from the environment are read on the agent.",
          "与配置文件中的各节相同。路径和环境变量中的密钥在采集端读取。",
        )}
        error={fault}
        errorProps={{ role: "alert", mt: 4 }}
        descriptionProps={{ mb: 4 }}
      >
        <YamlEditor
          label={t("Pipeline", "管道")}
          value={text}
          onChange={isAdmin ? edit : undefined}
          placeholder={EXAMPLE}
        />
      </Input.Wrapper>
      {!nameFlaw && <Refusal error={put.error} />}
      {isAdmin && (
        <Group gap="xs">
          <TextInput
            aria-label={t("Note", "备注")}
            placeholder={t("What changed, and why", "更改的内容和原因")}
            flex={1}
            value={note}
            onChange={(event) => set({ note: event.currentTarget.value })}
          />
          <Button type="submit" loading={put.isPending} disabled={text === latest.text}>
            {t("Publish", "发布")}
          </Button>
        </Group>
      )}
    </Stack>
  );
}
