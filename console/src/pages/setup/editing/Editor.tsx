import { Anchor, Button, Card, Grid, Group, SegmentedControl, Stack, TextInput } from "@mantine/core";
import { type ReactNode, useCallback, useRef, useState } from "react";
import { Link } from "react-router";
import { api, flawsOf, type Schemas } from "../../../api/client";
import { useMay } from "../../../api/session";
import { useFormat } from "../../../components/format";
import { LeaveGuard } from "../../../components/LeaveGuard";
import { Page } from "../../../components/Page";
import { Loaded } from "../../../components/states";
import { Versions } from "../../../components/Versions";
import { useT } from "../../../language";
import { useConfirm } from "./confirm";
import { Refusal, Warnings } from "./Flaws";
import { FormContext, flawAt } from "./fields";
import { Notices } from "./Notices";
import { SAVED, type Subject, useEditing } from "./useEditing";
import { BrokenContext, YamlValue } from "./YamlValue";

interface Props extends Omit<Subject, "definition"> {
  /** Without it, or if nothing has it, the definition is a new one. */
  name: string | undefined;
  newTitle: string;
  listTitle: string;
  /** The least role that may make one. */
  maker: Schemas["Role"];
  /** `name` is what has been typed so far, for a new one. */
  form: (body: unknown, setBody: (body: unknown) => void, name: string) => ReactNode;
  aside?: (body: unknown, definition: Schemas["Definition"] | undefined, name: string) => ReactNode;
}

/** The page for one definition: a form or YAML, with its draft, versions and deletion. */
export function Editor(props: Props): ReactNode {
  const { section, name } = props;
  const query = api.useQuery("get", "/api/v1/definitions", { params: { query: { section } } });
  return <Loaded query={query}>{(all) => <Frame key={`${section}/${name}`} {...props} all={all} />}</Loaded>;
}

function Frame({ all, form, aside, ...props }: Props & { all: Schemas["Definition"][] }): ReactNode {
  const [t, format, confirm, mayMake] = [useT(), useFormat(), useConfirm(), useMay(props.maker)];
  const definition = all.find((own) => own.name === props.name);
  const [[typed, isAsked], setTyped] = useState([props.name ?? "", false]);
  const name = definition?.name ?? typed.trim();
  const editing = useEditing({ ...props, definition }, name);
  const [view, setView] = useState("form");
  const [broken, setBroken] = useState<string[]>([]);
  const report = useCallback(
    (id: string, isBroken: boolean) =>
      setBroken((ids) => [...ids.filter((own) => own !== id), ...(isBroken ? [id] : [])]),
    [],
  );
  const nameInput = useRef<HTMLInputElement>(null);
  const readOnly = definition ? definition.in_file || !definition.editable : !mayMake;
  const isTaken = !definition && !editing.pending && all.some((own) => own.name === name);
  const isPublished = definition?.body != null;
  const flaws = flawsOf(editing.error).filter((flaw) => flaw.section === props.section && flaw.name === name);
  const save = (action: "draft" | "publish"): void => {
    if (name && !isTaken) {
      editing.run(action);
    } else {
      setTyped([typed, true]);
      nameInput.current?.focus();
    }
  };
  const remove = (): void =>
    confirm({
      title: t(`Delete ${name}?`, `删除 ${name}？`),
      text: t("It stops at once. Its versions are kept.", "它会立即停止，历史版本仍会保留。"),
      verb: t("Delete", "删除"),
      onConfirm: () => editing.run("delete"),
    });
  const isHeld = broken.length > 0 || editing.pending !== undefined;
  const actions = (
    <>
      {definition && !definition.in_file && (
        <Versions section={props.section} name={name} editable={!readOnly} onRolledBack={editing.reset} />
      )}
      {!readOnly && isPublished && (
        <Button variant="default" c="red" loading={editing.pending === "delete"} onClick={remove}>
          {t("Delete", "删除")}
        </Button>
      )}
      {!readOnly && (
        <>
          <Button
            variant="default"
            disabled={isHeld || (definition && !editing.isDirty)}
            loading={editing.pending === "draft"}
            onClick={() => save("draft")}
          >
            {t("Save draft", "保存草稿")}
          </Button>
          <Button
            disabled={isHeld || (definition && !editing.isDirty && !definition.draft && !definition.problem)}
            loading={editing.pending === "publish"}
            onClick={() => save("publish")}
          >
            {t("Publish", "发布")}
          </Button>
        </>
      )}
    </>
  );
  const about = (
    <>
      <Anchor component={Link} to={props.listPath} inherit>
        {props.listTitle}
      </Anchor>
      {isPublished &&
        definition.time &&
        ` · v${definition.version} · ${definition.author} · ${format.ago(definition.time)}`}
      {editing.isDirty && ` · ${t("not saved", "未保存")}`}
    </>
  );
  const side = aside?.(editing.body, definition, name);
  return (
    <Page title={definition?.name ?? props.newTitle} about={about} actions={actions}>
      <LeaveGuard
        isDirty={editing.isDirty}
        isOwn={(move) => move.historyAction !== "POP" && move.nextLocation.state === SAVED}
      />
      <Notices definition={definition} readOnly={readOnly} onDiscard={() => editing.run("discard")} />
      <Refusal error={editing.error} />
      <Warnings flaws={editing.warnings} />
      <Grid>
        <Grid.Col span={{ base: 12, lg: side ? 7 : 9 }}>
          <Card withBorder>
            <Stack>
              <Group justify="space-between" align="flex-start">
                {!definition && (
                  <TextInput
                    ref={nameInput}
                    label={t("Name", "名称")}
                    required
                    w={300}
                    value={typed}
                    readOnly={readOnly}
                    onChange={(event) => setTyped([event.currentTarget.value, isAsked])}
                    error={
                      isTaken
                        ? t("That name is taken", "该名称已被使用")
                        : isAsked && !name
                          ? t("Give it a name", "请填写名称")
                          : flawAt(flawsOf(editing.error), "name")
                    }
                  />
                )}
                <SegmentedControl
                  ml="auto"
                  size="xs"
                  aria-label={t("View", "视图")}
                  value={view}
                  onChange={setView}
                  disabled={broken.length > 0}
                  data={[
                    { value: "form", label: t("Form", "表单") },
                    { value: "yaml", label: "YAML" },
                  ]}
                />
              </Group>
              <FormContext key={editing.epoch} value={{ flaws, readOnly }}>
                <BrokenContext value={report}>
                  {view === "form" ? (
                    form(editing.body, editing.setBody, name)
                  ) : (
                    <YamlValue label={t("Definition", "定义")} value={editing.body} onChange={editing.setBody} />
                  )}
                </BrokenContext>
              </FormContext>
            </Stack>
          </Card>
        </Grid.Col>
        {side && <Grid.Col span={{ base: 12, lg: 5 }}>{side}</Grid.Col>}
      </Grid>
    </Page>
  );
}
