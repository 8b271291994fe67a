import { Grid, Stack } from "@mantine/core";
import { type ReactNode, useCallback, useState } from "react";
import { useParams, useSearchParams } from "react-router";
import { api, flawsOf, type Schemas } from "../../api/client";
import { useMay } from "../../api/session";
import { LeaveGuard } from "../../components/LeaveGuard";
import { Page } from "../../components/Page";
import { useT } from "../../language";
import { Actions } from "./Actions";
import { type Wanted, withColumn } from "./column";
import { Notices, Standing } from "./Notices";
import { Results } from "./Results";
import { Rules } from "./Rules";
import classes from "./rules.module.css";
import { Samples } from "./Samples";
import { Settings } from "./Settings";
import { type Source, useSample } from "./sample";
import { Transfer } from "./Transfer";
import { fitsSteps, hasRules, isSame, listOf, type Options, optionsOf, textOf, withOption } from "./table";
import { untried, workingCells } from "./trace";
import { useEdits } from "./useEdits";
import { usePreview } from "./usePreview";
import { usePublishing } from "./usePublishing";
import { useSuggestion } from "./useSuggestion";
import { CountBroken } from "./YamlField";

interface Props {
  id: string;
  /** Absent for a table that has not been saved. */
  definition: Schemas["Definition"] | undefined;
  /** The raw topics, fullest first. */
  topics: string[];
}

function firstRead(table: Options, topics: string[]): string | undefined {
  const globs = listOf(table.from).map((from) =>
    textOf(from)
      .replace(/[^\p{L}\p{N}_*-]/gu, ".")
      .replaceAll("*", ".*"),
  );
  return topics.find((topic) => globs.some((glob) => new RegExp(`^${glob}$`).test(topic)));
}

function freeName(wanted: string, taken: string[]): string {
  let name = wanted;
  for (let number = 2; taken.includes(name); number++) name = `${wanted}_${number}`;
  return name;
}

export function Editor({ id, definition, topics }: Props): ReactNode {
  const [t, isEditor, [query], savedName] = [useT(), useMay("editor"), useSearchParams(), useParams().name];
  const stored = definition && optionsOf((definition.in_file ? null : definition.draft?.body) ?? definition.body);
  const firstTopic = query.get("topic") ?? (stored ? firstRead(stored, topics) : topics[0]) ?? "";
  const edits = useEdits(stored ?? withOption({}, "from", firstTopic));
  const [source, setSource] = useState<Source>({
    kind: "topic",
    topic: firstTopic,
    unknown: query.get("unknown") === "1",
    pattern: query.get("pattern"),
    reloads: 0,
  });
  const [names, setNames] = useState<{ typed?: string; offered: string }>({ offered: "" });
  const [wantedLine, choose] = useState(0);
  const [broken, setBroken] = useState(0);
  const countBroken = useCallback((change: number) => setBroken((count) => count + change), []);
  const { table, change } = edits;
  const [isNew, editable] = [savedName === undefined, definition?.editable ?? isEditor];

  const tables = api.useQuery(
    "get",
    "/api/v1/definitions",
    { params: { query: { section: "tables" } } },
    { enabled: isNew },
  );
  const taken = [...topics, ...(tables.data ?? []).map(({ name }) => name)];
  const name = savedName ?? names.typed ?? (names.offered && freeName(names.offered, taken));
  const publishing = usePublishing(name, definition, edits, id);
  const isTaken = isNew && taken.includes(name) && !publishing.pending;

  const sample = useSample(source);
  const wholeTopic = source.kind === "topic" && !source.unknown && !source.pattern ? source.topic : null;
  const live = definition?.body ? optionsOf(definition.body) : null;
  const preview = usePreview(isEditor ? table : null, sample.lines, wholeTopic);
  const livePreview = usePreview(isEditor && !isSame(live, table) ? live : null, sample.lines, wholeTopic);
  const chosen = wantedLine < preview.lines.length ? wantedLine : 0;
  const line = preview.lines[chosen];
  const flaws = flawsOf(preview.error ?? publishing.refusal).filter(
    (flaw) => flaw.name === "" || flaw.name === "preview" || flaw.name === name,
  );
  const typed = preview.result?.columns ?? [];
  const isOpen = typed.some((column) => column.name === "_fields");
  const columns: Options[] = isOpen
    ? workingCells(line).flatMap((cell) => (cell.name ? { column: cell.name } : []))
    : typed.map((column) => ({ column: column.name, type: column.type }));

  const suggesting = useSuggestion(
    source,
    sample.lines,
    isNew && editable && !edits.isDirty,
    (suggestion, wasAsked) => {
      const { steps: _steps, groups: _groups, time: _time, ...kept } = table;
      const suggested = { ...kept, ...optionsOf(suggestion.definition), ...(kept.from ? { from: kept.from } : {}) };
      (wasAsked ? change : edits.load)(suggested);
      setNames((old) => ({ ...old, offered: suggestion.name }));
    },
  );
  const pickSource = (next: Source): void => {
    setSource(next);
    choose(0);
    // A new table reads the topic that its samples come from, until the user says otherwise.
    const follows =
      table.from === undefined || !edits.isDirty || (source.kind === "topic" && table.from === source.topic);
    if (isNew && next.kind === "topic" && follows)
      (edits.isDirty ? change : edits.load)({ ...table, from: next.topic });
  };
  const makeColumn = (wanted: Wanted): boolean => {
    // While the rules are refused, the cells on screen are those of other rules.
    const lines = preview.error ? preview.lines.map(({ text }) => untried(text)) : preview.lines;
    const own = lines[chosen];
    const next = own && withColumn(table, own, lines, wanted, preview.error ? [] : columns);
    if (next) change(next);
    return Boolean(next);
  };
  const importTable = (imported: Options, own: string): void => {
    // Other rules must not uncover what the table hides.
    const kept = Object.entries(table).filter(([key]) => key === "from" || key === "mask");
    change({ ...Object.fromEntries(kept), ...imported });
    if (own) setNames((old) => ({ ...old, offered: own }));
  };

  const nameError = isTaken
    ? t("That name is taken.", "该名称已被使用。")
    : !name && hasRules(table) && !suggesting.isBusy
      ? t("Give the table a name.", "请为表命名。")
      : undefined;
  const actions = (
    <>
      <Transfer name={name} table={table} onImport={editable ? importTable : undefined} />
      <Actions
        definition={definition}
        edits={edits}
        publishing={publishing}
        editable={editable}
        isReady={name !== "" && !isTaken && broken === 0 && hasRules(table)}
      />
    </>
  );
  return (
    <Page
      title={isNew ? t("New table", "新建表") : t(`Rules of ${name}`, `${name} 的规则`)}
      about={<Standing definition={definition} isDirty={edits.isDirty} />}
      actions={actions}
    >
      <LeaveGuard
        isDirty={edits.isDirty || broken > 0}
        isOwn={(move) => move.historyAction === "REPLACE" && Boolean(optionsOf(move.nextLocation.state).isSettled)}
      />
      <Notices name={name} definition={definition} publishing={publishing} editable={editable} />
      <Grid align="stretch">
        <Grid.Col span={{ base: 12, lg: 5 }}>
          <Stack>
            <Settings
              name={name}
              nameError={nameError}
              onName={isNew && editable ? (own) => setNames({ ...names, typed: own }) : undefined}
              table={table}
              topics={topics}
              columns={typed.map((column) => column.name).filter((own) => own !== "_fields")}
              flaws={flaws}
              editable={editable}
              onChange={change}
            />
            <CountBroken value={countBroken}>
              <Rules
                edits={edits}
                preview={preview}
                line={line}
                columns={columns}
                flaws={flaws}
                suggesting={suggesting}
                editable={editable}
              />
            </CountBroken>
          </Stack>
        </Grid.Col>
        <Grid.Col span={{ base: 12, lg: 7 }}>
          <Stack gap="xs" className={classes.beside}>
            <Samples
              source={source}
              topics={topics}
              onSource={pickSource}
              sample={sample}
              preview={preview}
              chosen={chosen}
              onChoose={choose}
              onMake={editable && fitsSteps(table) ? makeColumn : undefined}
            />
            {isEditor && <Results table={table} live={live} preview={preview} livePreview={livePreview} />}
          </Stack>
        </Grid.Col>
      </Grid>
    </Page>
  );
}
