import { Alert } from "@mantine/core";
import type { ReactNode } from "react";
import { flawsOf } from "../../api/client";
import { useT } from "../../language";
import { FlawList } from "../../pages/setup/editing/Flaws";
import { Failure } from "../states";
import { UNNAMED } from "./answer";

/** Why the server did not run a statement. */
export function Rejection({ error }: { error: unknown }): ReactNode {
  const [t, flaws] = [useT(), flawsOf(error)];
  if (flaws.length === 0) return error ? <Failure error={error} /> : null;
  return (
    <Alert color="red" p="sm" title={t("It cannot run", "无法运行")}>
      <FlawList flaws={flaws.map((flaw) => (flaw.name === UNNAMED ? { ...flaw, section: "", name: "" } : flaw))} />
    </Alert>
  );
}
