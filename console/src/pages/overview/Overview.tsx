import { Badge } from "@mantine/core";
import type { ReactNode } from "react";
import { api } from "../../api/client";
import { Section } from "../../components/events/Section";
import { isCluster, useStatus } from "../../components/events/status";
import { Page } from "../../components/Page";
import { Failure, Loaded } from "../../components/states";
import { useT } from "../../language";
import { Attention } from "./Attention";
import { Headline } from "./Headline";
import { Ledger } from "./Ledger";
import { NoSource, Suggestions } from "./NextSteps";
import { PipelineGraph } from "./PipelineGraph";
import { pipelineOf } from "./pipeline";

export default function Overview(): ReactNode {
  const [t, [query, rate]] = [useT(), useStatus()];
  // The shell keeps this one fresh.
  const active = api.useQuery("get", "/api/v1/alerts/active", {});
  const firing = active.data?.filter((alert) => !alert.acknowledged_by && !alert.silenced) ?? [];
  const { data } = query;
  const isCalm =
    query.isSuccess && active.isSuccess && [query.data.problems, query.data.warnings, firing].flat().length === 0;
  const calm = (
    <Badge variant="light" color="green" size="lg">
      {t("Nothing needs attention", "一切正常")}
    </Badge>
  );
  const whole = data && isCluster(data) ? t("The whole cluster, as seen from ", "整个集群，数据来自 ") : "";
  return (
    <Page
      title={t("Overview", "总览")}
      about={data && `${whole}${data.host} · Millrace ${data.version}`}
      actions={isCalm && calm}
    >
      {active.error && !query.error && <Failure error={active.error} retry={active.refetch} />}
      <Loaded query={query}>
        {(status) => {
          const pipeline = pipelineOf(status, rate, firing.length);
          return (
            <>
              <Attention status={status} firing={firing} />
              {![...pipeline.parts.values()].some(({ kind }) => kind === "source") && <NoSource />}
              <Suggestions status={status} />
              <Headline status={status} rate={rate} />
              {pipeline.parts.size > 0 && (
                <Section title={t("Pipeline", "管道")}>
                  <PipelineGraph {...pipeline} />
                </Section>
              )}
              <Ledger status={status} />
            </>
          );
        }}
      </Loaded>
    </Page>
  );
}
