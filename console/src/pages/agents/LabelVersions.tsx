import { useDisclosure } from "@mantine/hooks";
import type { ReactNode } from "react";
import { api, type Schemas } from "../../api/client";
import { useMay } from "../../api/session";
import { VersionsDrawer } from "../../components/Versions";

export function LabelVersions({ label: name, version: live }: Schemas["LabelVersion"]): ReactNode {
  const [isAdmin, disclosure, params] = [useMay("admin"), useDisclosure(), { path: { name } }];
  const query = api.useQuery("get", "/api/v1/labels/{name}", { params }, { enabled: disclosure[0] });
  const put = api.useMutation("put", "/api/v1/labels/{name}");
  const rollBack = (version: number): void => {
    const pipeline = query.data?.find((own) => own.version === version)?.pipeline;
    if (pipeline) put.mutate({ params, body: { pipeline, version: live, note: `back to version ${version}` } });
  };
  return (
    <VersionsDrawer
      name={name}
      disclosure={disclosure}
      query={{ ...query, data: query.data?.map((own) => ({ ...own, body: own.pipeline ?? null })) }}
      isBusy={put.isPending}
      onRollBack={isAdmin ? rollBack : undefined}
    />
  );
}
