import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "./site";

const PIPELINE = `sources: { web: { type: tail, paths: [web.log] } }
sinks: { copy: { type: file, from: web, path: copy.log } }`;

/** Valid, as far as the server can tell. */
const NEEDS_A_VARIABLE = PIPELINE.replace("copy.log", `"\${env:MILLRACE_NOT_SET}"`);

test("an agent enrols with the file that is shown, runs or refuses its label's pipeline, and is removed", async ({
  page,
  start,
}) => {
  test.slow();
  const site = await start();
  await site.open("/agents");
  await page.getByRole("link", { name: "Enrol an agent" }).click();
  await page.getByLabel("What it is for").fill("web hosts");
  await page.getByRole("combobox", { name: "Labels" }).fill("web");
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Make a token" }).click();
  const file = page.getByLabel("The agent's file");
  const agent = site.beside(`${await file.inputValue()}  name: edge-1\n`);
  writeFileSync(join(agent.folder, "web.log"), "one\ntwo\n");

  await page.getByRole("tab", { name: "Agents" }).click();
  const row = page.getByRole("row", { name: "edge-1" });
  await expect(row).toContainText("running");
  await row.getByRole("link", { name: "web" }).click();
  const [editor, publish] = [
    page.getByRole("textbox", { name: "Pipeline" }),
    page.getByRole("button", { name: "Publish" }),
  ];
  await editor.fill(PIPELINE);
  await publish.click();
  await expect(row).toContainText("web v1");
  const copy = join(agent.folder, "copy.log");
  await expect.poll(() => existsSync(copy) && readFileSync(copy, "utf8")).toContain("two");
  await row.getByRole("button", { name: "edge-1" }).click();
  await expect(page.getByRole("dialog").getByRole("row", { name: "sink:copy running 2 0" })).toBeVisible();
  await page.keyboard.press("Escape");

  await editor.fill(NEEDS_A_VARIABLE);
  await publish.click();
  await expect(row).toContainText(/version 2 of the label web.*MILLRACE_NOT_SET/);
  await expect(row).toContainText("web v1");
  await page.getByRole("button", { name: "Versions" }).click();
  await page.getByRole("button", { name: "Roll back to this" }).click();
  await page.getByRole("button", { name: "Close" }).click();
  await expect(row).toContainText("web v3");
  await expect(row).toContainText("running");
  await expect(editor).toContainText("copy.log");

  await site.open("/agents/tokens");
  await page.getByRole("row", { name: "web hosts" }).getByRole("button", { name: "Revoke" }).click();
  await expect(file).toBeHidden();
  await page.getByRole("dialog").getByRole("button", { name: "Revoke" }).click();
  await expect(page.getByText("No enrolment tokens")).toBeVisible();

  await agent.kill();
  await page.getByRole("tab", { name: "Agents" }).click();
  await expect(row).toContainText("absent", { timeout: 60_000 });
  await row.getByRole("button", { name: "Remove" }).click();
  await page.getByRole("dialog").getByRole("button", { name: "Remove" }).click();
  await expect(page.getByText("No agent has enrolled")).toBeVisible();
});

test("a label's pipeline shows its flaws, and does not replace another's change unasked", async ({ page, start }) => {
  const site = await start();
  await site.open("/agents/labels");
  await page.getByRole("link", { name: "New pipeline" }).click();
  const [label, editor] = [
    page.getByRole("textbox", { name: "Label" }),
    page.getByRole("textbox", { name: "Pipeline" }),
  ];
  const publish = async (text: string) => {
    await editor.fill(text);
    await page.getByRole("button", { name: "Publish" }).click();
  };
  await label.fill("web!");
  await publish(PIPELINE);
  await expect(label).toHaveAccessibleDescription(/web!/);
  await label.fill("web");
  await publish("sources: [");
  await expect(page.getByRole("main").getByRole("alert")).toContainText("line 1");
  await publish(PIPELINE.replace("from: web", "from: wbe"));
  await expect(page.getByRole("main").getByRole("alert")).toContainText("sinks.copy.from");
  await publish(PIPELINE);
  await expect(page.getByText("· v1 ·")).toBeVisible();

  await editor.fill(NEEDS_A_VARIABLE);
  site.run(["api", "PUT", "labels/web", '{"pipeline": {"sources": {"a": {"type": "tail", "paths": ["a.log"]}}}}']);
  await page.getByRole("button", { name: "Publish" }).click();
  await expect(page.getByText("someone else has changed")).toBeVisible();
  await page.getByRole("button", { name: "Keep mine" }).click();
  await page.getByRole("button", { name: "Publish" }).click();
  await expect(page.getByText("· v3 ·")).toBeVisible();

  await page.getByRole("button", { name: "Delete" }).click();
  await page.getByRole("dialog").getByRole("button", { name: "Delete" }).click();
  await page.getByRole("link", { name: "Pipelines by label" }).click();
  await expect(page.getByText("No label has a pipeline")).toBeVisible();
});

test("an editor sees agents and their pipelines, and can change neither", async ({ page, start }) => {
  const site = await start();
  const { secret } = JSON.parse(site.run(["api", "POST", "enrolments", '{"name": "web"}']));
  site.run(["api", "PUT", "labels/web", '{"pipeline": {"sources": {"a": {"type": "tail", "paths": ["a.log"]}}}}']);
  site.beside(`enrol: { server: "${new URL(page.url()).origin}", token: ${secret}, name: edge-1, labels: [web] }`);
  site.run(["api", "POST", "users", '{"name": "eve", "role": "editor"}']);
  await page.goto(new URL(JSON.parse(site.run(["api", "POST", "users/eve/link"])).url, page.url()).href);
  const landmarks = {
    "/agents": "edge-1",
    "/agents/labels": "v1 ·",
    "/labels/web": "a.log",
    "/agents/tokens": "Only an admin may see this",
  };
  const name = /^(New |Enrol|Make|Publish|Delete|Remove|Revoke)/;
  for (const [path, landmark] of Object.entries(landmarks)) {
    await site.open(path);
    await expect(page.getByText(landmark).first()).toBeVisible();
    for (const role of ["button", "link", "tab"] as const) await expect(page.getByRole(role, { name })).toHaveCount(0);
  }
});
