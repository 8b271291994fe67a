import { Button } from "@mantine/core";
import { IconPlus } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Link } from "react-router";
import { api } from "../../api/client";
import { useMay } from "../../api/session";
import { Page } from "../../components/Page";
import { Empty, Loaded } from "../../components/states";
import { useT } from "../../language";
import { Tenant } from "./Tenant";

export default function Tenants(): ReactNode {
  const [t, isStaff, isAdmin] = [useT(), useMay("viewer"), useMay("admin")];
  const query = api.useQuery("get", "/api/v1/tenants", {}, { refetchInterval: 3000 });
  const actions = isAdmin && (
    <>
      <Button component={Link} to="/setup/tenants" variant="default">
        {t("Definitions", "定义")}
      </Button>
      <Button component={Link} to="/setup/tenants?new=1" leftSection={<IconPlus size={16} />}>
        {t("New tenant", "新建租户")}
      </Button>
    </>
  );
  const empty = isStaff ? (
    <Empty title={t("No tenants yet", "还没有租户")} hint={t("An admin can add one.", "管理员可以添加。")} />
  ) : (
    <Empty
      title={t("You belong to no tenant", "你不属于任何租户")}
      hint={t("Ask an admin to add you to a tenant's users.", "请联系管理员把你加入租户的用户列表。")}
    />
  );
  return (
    <Page
      title={t("Tenants", "租户")}
      about={t(
        "A tenant gets its own copy of each table that it is granted, filtered and masked.",
        "租户获得每张授权表的独立副本，数据经过过滤和脱敏。",
      )}
      actions={actions}
    >
      <Loaded query={query}>
        {(all) => (all.length === 0 ? empty : all.map((tenant) => <Tenant key={tenant.name} tenant={tenant} />))}
      </Loaded>
    </Page>
  );
}
