import type { ReactNode } from "react";
import { api } from "../../api/client";
import { useMay } from "../../api/session";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { usePaged } from "../setup/editing/Listing";
import { ReplayCard } from "./ReplayCard";
import { ReplayForm } from "./ReplayForm";

const PAGE_SIZE = 10;

export function Replays(): ReactNode {
  const [t, isAdmin] = [useT(), useMay("admin")];
  const query = api.useQuery(
    "get",
    "/api/v1/replays",
    {},
    { refetchInterval: ({ state }) => (state.data?.some((own) => own.state === "running") ? 1000 : 10_000) },
  );
  const { shown, pager } = usePaged(query.data ?? [], PAGE_SIZE);
  return (
    <>
      {isAdmin && <ReplayForm />}
      <Loaded query={query}>
        {(replays) =>
          replays.length > 0 ? (
            shown.map((replay) => <ReplayCard key={replay.id} replay={replay} />)
          ) : (
            <Empty
              title={t("No replays yet", "还没有重放")}
              hint={t(
                "After a table's rules or a flow's SQL are corrected, an admin can replay it to correct its past.",
                "修正表的规则或流计算的 SQL 之后，管理员可以用重放修正历史数据。",
              )}
            />
          )
        }
      </Loaded>
      {pager}
    </>
  );
}
