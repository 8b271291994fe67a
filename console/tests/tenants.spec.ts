import { APP, expect, test } from "./site";

const PEOPLE = { from: "app", steps: [{ pattern: "{region} {name} {phone}" }] };
const TABLES = `${APP}\ntables: ${JSON.stringify({ people: PEOPLE })}`;

test("a tenant's user sees only its own rows, adds masks, and is refused nothing", async ({ page, start }) => {
  const site = await start(`${TABLES}
tenants: { old: { users: ann, expires: 2020-01-01, tables: { people: {} } }, us: { tables: { people: {} } } }`);
  site.log("eu anna 5550001\nus robert 7770002\n");
  await site.open("/admin");
  await page.getByLabel("User name").fill("ann");
  await page.getByRole("combobox", { name: "Role", exact: true }).click();
  await page.getByRole("option", { name: "tenant" }).click();
  await page.getByRole("button", { name: "Add user" }).click();
  await expect(page.getByLabel("Sign-in link for ann")).toBeVisible();

  await page.getByRole("link", { name: "Tenants" }).click();
  await page.getByRole("link", { name: "New tenant" }).click();
  await page.getByRole("textbox", { name: "Name", exact: true }).fill("eu");
  await page.getByRole("combobox", { name: "Users" }).fill("ann");
  await page.keyboard.press("Enter");
  await page
    .getByRole("textbox", { name: "Tables" })
    .fill("people: { where: { column: region, equals: eu }, mask: { phone: { keep: { last: 2 } } } }");
  await page.getByRole("button", { name: "Publish" }).click();
  await expect(page.getByText("eu is published")).toBeVisible();
  await site.open("/tenants");
  const eu = page.getByRole("region", { name: "eu" });
  await expect(eu.getByRole("cell")).toHaveText(["people", "1", "0", /B \/ /, "phone"]);
  await expect(eu.getByRole("link", { name: "Edit" })).toHaveAttribute("href", "/setup/tenants/eu");
  await site.open("/tables/eu.people");
  await expect(page.getByText("rows made 1")).toBeVisible();
  await expect(page.getByRole("row", { name: "anna" })).toBeVisible();

  const refused: string[] = [];
  page.on("response", (response) => response.status() === 403 && refused.push(response.url()));
  await site.become("ann");
  await expect(page.getByRole("navigation").getByRole("link")).toHaveText([
    "Tenants",
    "Query",
    "Password and tokens",
    /Set a/,
  ]);
  await expect(page.getByRole("heading", { level: 2 })).toHaveCount(2);
  await page.getByRole("region", { name: "old" }).getByRole("link", { name: "people" }).click();
  await expect(page.getByText("This tenant has expired")).toBeVisible();
  await site.open("/topics/app");
  await eu.getByRole("link", { name: "people" }).click();
  await expect(page.getByRole("row", { name: "anna" })).toContainText("*****01");
  await expect(page.getByRole("button", { name: "Take a snapshot" })).toBeHidden();

  await page.getByRole("tab", { name: "Masks" }).click();
  await page.getByLabel("Mask of region").selectOption("drop");
  await page.getByLabel("Mask of name").selectOption("hmac");
  await page.getByRole("button", { name: "Save masks" }).click();
  await expect(page.getByRole("alert").filter({ hasText: "Nothing was changed" })).toContainText("secret");
  await page.getByLabel("Mask of name").selectOption("keep");
  await page.getByLabel("name: First").fill("1");
  await page.getByLabel("name: Last").fill("");
  await page.getByRole("button", { name: "Save masks" }).click();
  await expect(page.getByText("The masks are saved")).toBeVisible();
  await page.getByRole("tab", { name: "Rows" }).click();
  await expect(page.getByRole("status").filter({ hasText: "live" })).toBeVisible();
  site.log("us sam 7770003\neu berta 5550004\n");
  await expect(page.getByRole("row", { name: "b****" })).toContainText("*****04");
  await expect(page.getByRole("table", { name: "Rows" }).getByRole("row")).toHaveCount(3);
  await page.getByRole("tab", { name: "Masks" }).click();
  await expect(page.getByLabel("Mask of region")).toHaveValue("drop");

  await page.getByRole("link", { name: "Password and tokens" }).click();
  await page.getByLabel("What it is for").fill("reader");
  await page.getByRole("button", { name: "Make a token" }).click();
  await expect(page.getByRole("row", { name: "reader" })).toContainText("tenant");
  expect(refused).toEqual([]);
});

test("the rule editor keeps a table's masks, also when other rules are imported", async ({ page, start }) => {
  const [site, mask] = [await start(), { phone: "default" }];
  site.log("eu anna 5550001\n");
  site.run(["api", "PUT", "definitions/tables/people", JSON.stringify({ ...PEOPLE, mask })]);
  await site.open("/rules/people");
  await expect(page.getByRole("row", { name: "anna" })).toContainText("*");
  await page.getByRole("button", { name: "Import" }).click();
  await page.getByLabel("YAML to import").fill("steps: [{ pattern: '{area} {name} {phone}' }]");
  await page.getByRole("button", { name: "Use these rules" }).click();
  await page.getByRole("button", { name: "Publish" }).click();
  await expect
    .poll(() => JSON.parse(site.run(["api", "GET", "definitions/tables/people"])).body)
    .toEqual({ from: "app", mask, steps: [{ pattern: "{area} {name} {phone}" }] });
});
