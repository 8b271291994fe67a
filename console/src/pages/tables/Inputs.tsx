import { Anchor } from "@mantine/core";
import { Fragment, type ReactNode } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { flowKeeping, flowOf } from "../../components/events/flows";
import { pathTo } from "../../components/events/links";
import { isInternal } from "../../components/events/status";

/** Links to the topics that a table reads, or to the one that holds a captured table. */
export function Inputs({ table, status }: { table: string; status?: Schemas["Overview"] }): ReactNode {
  const inputsOf = ({ name, reads, writes, notes, state }: Schemas["Stage"]): string[] => {
    if (flowOf(name) === table) return state === "removed" ? [] : reads.filter((own) => !flowKeeping(own));
    if (writes.includes(table)) return reads;
    return state !== "removed" && `table/${table}/rows` in notes ? writes.filter((own) => !isInternal(own)) : [];
  };
  const topics = new Set(status?.stages.flatMap(inputsOf));
  return [...topics].map((topic, at) => (
    <Fragment key={topic}>
      {at > 0 && ", "}
      <Anchor component={Link} to={pathTo("/topics", topic)} size="sm">
        {topic}
      </Anchor>
    </Fragment>
  ));
}
