import type { ReactNode } from "react";
import { useParams, useSearchParams } from "react-router";
import { FlowEditor } from "./FlowEditor";
import { FlowList } from "./FlowList";

export default function Flows(): ReactNode {
  const [{ name }, [search]] = [useParams(), useSearchParams()];
  return name === undefined && !search.has("new") ? <FlowList /> : <FlowEditor key={name} name={name} />;
}
