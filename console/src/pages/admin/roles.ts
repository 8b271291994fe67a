import type { Schemas } from "../../api/client";
import type { Translate } from "../../language";

/** From the least to the most. */
export function rolesOf(t: Translate): { value: Schemas["Role"]; label: string; may: string }[] {
  return [
    {
      value: "tenant",
      label: t("tenant", "租户"),
      may: t(
        "A tenant's user sees only the tables of the tenants that list them under users.",
        "租户用户只能查看把自己列入 users 的租户的表。",
      ),
    },
    {
      value: "viewer",
      label: t("viewer", "查看者"),
      may: t(
        "A viewer reads everything, logs included, except users and the audit log.",
        "查看者可以查看除用户和审计日志外的所有内容，包括日志。",
      ),
    },
    {
      value: "editor",
      label: t("editor", "编辑者"),
      may: t(
        "An editor also changes tables, flows, alerts, lists, and contacts by mail and SMS.",
        "编辑者还可以修改表、流计算、告警、名单，以及邮件和短信联系人。",
      ),
    },
    {
      value: "admin",
      label: t("admin", "管理员"),
      may: t(
        "An admin changes everything, and can read and write any file that Millrace can.",
        "管理员可以修改一切，并能读写 Millrace 可访问的任何文件。",
      ),
    },
  ];
}

export function roleLabel(t: Translate, role: Schemas["Role"]): string {
  return rolesOf(t).find(({ value }) => value === role)?.label ?? role;
}
