import { test } from "./postgres";
import { APP, expect, freePort } from "./site";

test("PostgreSQL is captured from the form, loaded again, and resumed after its slot is lost", async ({
  page,
  postgres,
  start,
}) => {
  postgres.sql(`CREATE TABLE orders (id int PRIMARY KEY, item text); INSERT INTO orders VALUES (1, 'kettle'), (2, 'spoon');
    SELECT format('CREATE TABLE extra_%s (id int PRIMARY KEY)', n) FROM generate_series(1, 60) n \\gexec`);
  const site = await start(`${APP}\ntopics: { copy: { rows: true } }`);
  await site.open("/databases");
  await expect(page.getByText("No database is captured")).toBeVisible();
  await page.getByRole("link", { name: "Capture PostgreSQL" }).click();
  await page.getByRole("textbox", { name: "Name", exact: true }).fill("shop");
  await page.getByRole("textbox", { name: "URL" }).fill(postgres.url);
  await page.getByRole("button", { name: "Publish" }).click();
  await expect(page.getByText("shop is published")).toBeVisible();

  await page.getByRole("link", { name: "Databases" }).click();
  const [shop, orders] = [page.getByRole("region", { name: "shop" }), page.getByRole("row", { name: "public.orders" })];
  await expect(shop.getByRole("columnheader", { name: "Table (61)" })).toBeVisible();
  await expect(shop.getByRole("row")).toHaveCount(26);
  await expect(shop.getByRole("group", { name: "Position" })).toContainText(/\w+\/\w+/);
  await shop.getByRole("searchbox").fill("ORDERS");
  await expect(orders.getByRole("cell").nth(3)).toHaveText("2");

  await orders.getByRole("button", { name: "Snapshot", exact: true }).click();
  const to = page.getByRole("combobox", { name: "To another topic" });
  await to.fill("app");
  await page.getByRole("button", { name: "Load these tables" }).click();
  await expect(to).toHaveAccessibleDescription(/app/);
  await to.fill("copy");
  await page.getByRole("option", { name: "copy" }).click();
  await page.getByRole("button", { name: "Load these tables" }).click();
  await expect.poll(() => site.run(["api", "GET", "topics/copy/events"])).toContain("kettle");

  await orders.getByRole("link", { name: "public.orders" }).click();
  postgres.sql(
    "ALTER TABLE orders ADD price int; INSERT INTO orders VALUES (3, 'ladle', 7); DELETE FROM orders WHERE id = 1",
  );
  await expect(page.getByRole("row", { name: "ladle" })).toBeVisible();
  await expect(page.getByRole("cell", { name: "d", exact: true })).toBeVisible();
  await page.getByRole("tab", { name: "Schema and versions" }).click();
  await expect(page.getByRole("region", { name: "Versions" })).toContainText("+ price");
  await page.getByRole("tab", { name: "Charts" }).click();
  await expect(page.getByRole("region", { name: "Delay" })).toBeVisible();

  postgres.sql(`DO $$ BEGIN
    PERFORM pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots;
    PERFORM pg_drop_replication_slot('millrace_shop'); END $$`);
  await site.open("/databases");
  await expect(shop.getByRole("alert").filter({ hasText: "position in the log is lost" })).toContainText("To resume");
  await shop.getByRole("button", { name: "Take a snapshot" }).click();
  await page.getByRole("checkbox", { name: "Replace" }).check();
  await page.getByRole("button", { name: "Load all tables" }).click();
  await expect(shop.getByText("position lost")).toBeHidden();
  postgres.sql("INSERT INTO orders VALUES (4, 'whisk', 1)");
  await site.open("/tables/public.orders");
  await expect(page.getByRole("row", { name: "whisk" }).first()).toBeVisible();
});

test("a slow snapshot shows its progress and is cancelled, and a tenant asks for its own", async ({
  page,
  postgres,
  start,
}) => {
  postgres.sql(`CREATE TABLE big AS SELECT generate_series(1, 300000) id; ALTER TABLE big ADD PRIMARY KEY (id); ANALYZE big;
    CREATE TABLE small (id int PRIMARY KEY); INSERT INTO small VALUES (4711)`);
  const site = await start(`sources:
  shop: { type: postgres, url: '${postgres.url}', tables: public.*, snapshot: never, snapshot_chunk: 10 }
tenants: { eu: { users: ann, tables: { public.small: { snapshot: true } } } }`);
  await site.open("/databases");
  const big = page.getByRole("row", { name: "public.big" });
  await big.getByRole("button", { name: "Snapshot", exact: true }).click();
  await page.getByRole("button", { name: "Load these tables" }).click();
  await expect(big).toContainText("of about 300,000 rows");
  await big.getByRole("button", { name: "Cancel snapshot" }).click();
  await page.getByRole("button", { name: "End snapshots" }).click();
  await expect(big.getByRole("progressbar")).toBeHidden();
  await expect(big).not.toContainText("300,000");

  site.run(["api", "POST", "users", '{"name": "ann", "role": "tenant"}']);
  await site.become("ann");
  await page.getByRole("link", { name: "public.small" }).click();
  await page.getByRole("button", { name: "Take a snapshot" }).click();
  await page.getByRole("button", { name: "Load", exact: true }).click();
  await expect(page.getByRole("row", { name: "4711" })).toBeVisible();
});

test("change messages become a table, whose versions show their difference and its DDL", async ({ page, start }) => {
  const site = await start();
  const message = (more: object) =>
    `${JSON.stringify({ database: "shop", table: "orders", es: Date.now(), pkNames: ["id"], ...more })}\n`;
  const ddl = "ALTER TABLE orders DROP note, ADD city text, MODIFY price double";
  site.log(
    message({
      type: "INSERT",
      mysqlType: { id: "int", note: "text", price: "int" },
      data: [{ id: "1", note: "a", price: "2" }],
    }) +
      message({ type: "ALTER", isDdl: true, sql: ddl }) +
      message({
        type: "INSERT",
        mysqlType: { id: "int", price: "double", city: "text" },
        data: [{ id: "2", price: "2.5", city: "Oslo" }],
      }),
  );
  await site.open("/databases");
  await page.getByRole("link", { name: "Change messages" }).click();
  await page.getByRole("link", { name: "New reader of changes" }).click();
  await page.getByRole("textbox", { name: "Name", exact: true }).fill("db");
  await page.getByRole("textbox", { name: "From" }).fill("app");
  await page.getByRole("combobox", { name: "Format" }).click();
  await page.getByRole("option", { name: "canal" }).click();
  await page.getByRole("button", { name: "Publish" }).click();
  await expect(page.getByRole("region", { name: "State" })).toContainText(/Taken in\s*3/);

  await site.open("/tables");
  await page.getByRole("row", { name: "shop.orders" }).getByRole("link", { name: "shop.orders" }).click();
  await expect(page.getByRole("row", { name: "Oslo" })).toBeVisible();
  await page.getByRole("tab", { name: "Schema and versions" }).click();
  for (const text of ["+ city: string", "− note: string", "price: long → double", ddl]) {
    await expect(page.getByRole("region", { name: "Versions" })).toContainText(text);
  }
  await site.open("/");
  await expect(page.getByRole("link", { name: "changes:db" }).first()).toHaveAttribute("href", "/setup/changes/db");
  await expect(page.getByRole("link", { name: /^Table running db/ })).toHaveAttribute("href", "/topics/db");
  await expect(page.getByText("Suggestions are waiting")).toBeHidden();
});

test("a capture that cannot connect says why, and a viewer is offered no change", async ({ page, start }) => {
  const url = `mysql://millrace@127.0.0.1:${await freePort()}`;
  const site = await start(`sources: { shop: { type: mysql, url: '${url}', tables: shop.* } }`);
  site.run(["api", "POST", "users", '{"name": "vic", "role": "viewer"}']);
  await site.become("vic");
  await page.getByRole("link", { name: "Databases" }).click();
  await expect(page.getByRole("alert").filter({ hasText: "It cannot run" })).toContainText("refused");
  await expect(page.getByRole("main").getByRole("button")).toHaveCount(0);
  await expect(page.getByRole("link", { name: "Capture MySQL" })).toBeHidden();
});
