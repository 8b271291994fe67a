import type { components } from "../src/api/schema";
import { expect, test } from "./site";

type Schemas = components["schemas"];

function worker(name: string, own: Partial<Schemas["Worker"]>): Schemas["Worker"] {
  const now = new Date().toISOString();
  const well = { presence: "running", is_this: false, buffered: 0, problems: [], differs_in: [] };
  return { name, version: "1.0.0", started: now, heard: now, ...well, ...own };
}

function tasks(stage: string, odd: Record<number, Partial<Schemas["Assignment"]>>): Schemas["Assignment"][] {
  return Array.from({ length: 300 }, (_, partition) => {
    return { stage, topic: "app", partition, worker: partition % 3 ? "w2" : "w1", lag: 0, ...odd[partition] };
  });
}

test("a single node says that it is no cluster", async ({ page, start }) => {
  await (await start()).open("/");
  await page.getByRole("link", { name: "Cluster" }).click();
  await expect(page.getByText("This is a single node")).toBeVisible();
});

// This suite has no Kafka, so the answer to `GET /cluster` is a stand-in.
test("among hundreds of partitions, those that do not run come first", async ({ page, start }) => {
  const json: Schemas["Cluster"] = {
    workers: [
      worker("w1", { is_this: true }),
      worker("w2", { differs_in: ["sink:copy"], problems: ["source:app: cannot read a.log"] }),
      worker("w3", { presence: "lost", buffered: 1234 }),
    ],
    assignments: [
      ...tasks("tables:app", { 200: { lag: 5000 } }),
      ...tasks("sink:copy", { 298: { problem: "the disk is full" }, 299: { worker: null } }),
    ],
  };
  const site = await start();
  await page.route("**/api/v1/cluster", (route) => route.fulfill({ json }));
  await site.open("/cluster");
  const section = (name: string) => page.getByRole("region", { name });
  await expect(page.getByRole("group", { name: "Tasks running" })).toContainText("598 / 600");
  await expect(section("Workers").getByRole("row", { name: "w2" })).toContainText(/cannot read a.log.*sink:copy/);
  await expect(section("Workers").getByRole("row", { name: "w3" })).toContainText(/absent.*1,234/);
  await expect(section("Stages").getByRole("row", { name: "sink:copy" })).toContainText(
    /no worker × 1.*w1 × 100.*w2 × 199/,
  );

  const rows = section("Partitions").locator("tbody tr");
  await expect(rows).toHaveCount(25);
  await expect(rows.nth(0)).toContainText("the disk is full");
  await expect(rows.nth(1)).toContainText("no worker");
  await page.getByRole("combobox", { name: "Stage" }).click();
  await page.getByRole("option", { name: "tables:app" }).click();
  await page.getByRole("switch", { name: "Most lag first" }).check();
  await expect(rows.first()).toContainText(/200.*w2.*5,000/);
  await page.getByRole("combobox", { name: "Worker" }).click();
  await page.getByRole("option", { name: "w3" }).click();
  await expect(page.getByText("No such partition")).toBeVisible();

  await expect(page.getByRole("button", { name: /^Forget/ })).toHaveCount(1);
  await page.getByRole("button", { name: "Forget worker:w3" }).click();
  const sent = page.waitForRequest((request) => request.method() === "DELETE");
  await page.getByRole("dialog").getByRole("button", { name: "Forget" }).click();
  expect(decodeURIComponent((await sent).url())).toContain("/removed/worker:w3");
});
