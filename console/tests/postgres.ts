import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test as base, expect, freePort } from "./site";

const INSTALLED = "/usr/lib/postgresql";
const NOBODY = 65534;

interface Postgres {
  url: string;
  sql(statements: string): void;
}

/** `postgres` is a real server that is ready to be captured. Without its programs, the test is skipped. */
export const test = base.extend<{ postgres: Postgres }>({
  // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's needs from this pattern.
  postgres: async ({}, use) => {
    const bin = (existsSync(INSTALLED) ? readdirSync(INSTALLED) : [])
      .map((version) => join(INSTALLED, version, "bin"))
      .findLast((folder) => existsSync(join(folder, "initdb")));
    base.skip(!bin, "PostgreSQL is not installed");
    const [cwd, port] = [mkdtempSync(join(tmpdir(), "millrace-postgres-")), await freePort()];
    const url = `postgres://postgres@127.0.0.1:${port}/postgres`;
    // PostgreSQL refuses to run as root.
    const isRoot = process.getuid?.() === 0;
    if (isRoot) chownSync(cwd, NOBODY, NOBODY);
    const how = { cwd, stdio: "ignore", ...(isRoot && { uid: NOBODY, gid: NOBODY }) } as const;
    execFileSync(`${bin}/initdb`, ["-A", "trust", "-U", "postgres", "--no-sync", "-E", "UTF8", "-D", "data"], how);
    const settings = ["-c", "wal_level=logical", "-c", "fsync=off"];
    const server = spawn(
      `${bin}/postgres`,
      ["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", `${port}`, ...settings],
      how,
    );
    const exit = once(server, "exit");
    const sql = (input: string) => void execFileSync(`${bin}/psql`, ["-qX", "-v", "ON_ERROR_STOP=1", url], { input });
    try {
      await expect.poll(() => spawnSync(`${bin}/pg_isready`, ["-d", url]).status).toBe(0);
      sql("CREATE PUBLICATION millrace FOR ALL TABLES");
      await use({ url, sql });
    } finally {
      server.kill("SIGQUIT");
      await exit;
      rmSync(cwd, { recursive: true });
    }
  },
});
