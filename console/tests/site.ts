import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { test as base, expect } from "@playwright/test";

const binary = resolve(process.env.MILLRACE ?? "../target/debug/millrace");

/** A built console to use instead of the one in the binary. */
const dist = process.env.CONSOLE_DIST;

export const APP = "sources: { app: { type: tail, paths: ['logs/*.log'] } }";

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

export interface Site {
  /** Runs the binary on the site's configuration, and returns what it prints. */
  run(args: string[], input?: string): string;
  /** Appends to `logs/app.log`. */
  log(text: string): void;
  /** Starts another `millrace run`, in a folder of its own that is returned with a way to kill it. */
  beside(config: string): { folder: string; kill(): Promise<unknown> };
  /** Opens a page of the console. */
  open(path: string): Promise<void>;
  /** Signs the page in as another user, and opens the first page. */
  become(user: string): Promise<void>;
}

/** `start` runs the real binary with a configuration, and signs the page in as `admin`. */
export const test = base.extend<{ start: (config?: string) => Promise<Site> }>({
  start: async ({ page }, use) => {
    const [cwd, port] = [mkdtempSync(join(tmpdir(), "millrace-")), await freePort()];
    const url = `http://127.0.0.1:${port}`;
    const [faults, stops] = [[] as string[], [] as (() => Promise<unknown>)[]];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("dialog", (dialog) => (dialog.type() === "beforeunload" ? dialog.accept() : faults.push(dialog.message())));
    page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
    page.on(
      "request",
      (request) => /^https?:/.test(request.url()) && !request.url().startsWith(url) && faults.push(request.url()),
    );
    if (dist) {
      await page.route(
        ({ pathname }) => !pathname.startsWith("/api/"),
        (route) => {
          const file = join(dist, new URL(route.request().url()).pathname);
          return route.fulfill({ path: /\.\w+$/.test(file) && existsSync(file) ? file : join(dist, "index.html") });
        },
      );
    }
    const launch = (folder: string) => {
      const daemon = spawn(binary, ["run", "-c", "m.yaml"], { cwd: folder, stdio: ["ignore", "ignore", "pipe"] });
      const kill = () => (daemon.kill("SIGKILL") ? once(daemon, "exit") : Promise.resolve());
      const running = { kill, said: "" };
      stops.push(kill);
      daemon.stderr.on("data", (text) => {
        running.said += text;
      });
      return running;
    };
    await use(async (config = APP) => {
      mkdirSync(join(cwd, "logs"));
      writeFileSync(join(cwd, "m.yaml"), `server: { listen: ${port} }\n${config}`);
      const server = launch(cwd);
      await expect.poll(() => server.said).toContain("running config=");
      await page.goto(server.said.match(/http\S+sign-in\S+/)?.[0] ?? url);
      const run: Site["run"] = (args, input) =>
        execFileSync(binary, [...args, "-c", "m.yaml"], { cwd, input }).toString();
      return {
        run,
        log: (text) => appendFileSync(join(cwd, "logs/app.log"), text),
        beside: (own) => {
          const folder = mkdtempSync(join(cwd, "beside-"));
          writeFileSync(join(folder, "m.yaml"), own);
          return { folder, kill: launch(folder).kill };
        },
        open: async (path) => void (await page.goto(url + path)),
        become: async (user) => {
          await page.goto("about:blank");
          // In the page, the link's redirect would load the binary's console in the place of `dist`.
          await page.request.get(new URL(JSON.parse(run(["api", "POST", `users/${user}/link`])).url, url).href);
          await page.goto(url);
        },
      };
    });
    await Promise.all(stops.map((stop) => stop()));
    rmSync(cwd, { recursive: true });
    expect(faults).toEqual([]);
  },
});

export { expect };
