import type { Schemas } from "../../api/client";
import type { Translate } from "../../language";

export interface Section {
  key: string;
  title: string;
  about: string;
  newTitle: string;
  empty: string;
  /** The least role that may add one. */
  maker: Schemas["Role"];
  /** What its stages' names begin with. */
  stage?: string;
  /** What a new one starts as, by the value of `new` in the address. */
  starters?: Record<string, unknown>;
  related?: { to: string; label: string };
}

export function pathOf(section: string, name: string): string {
  return `/setup/${section}/${encodeURIComponent(name)}`;
}

export function sectionsOf(t: Translate): Section[] {
  return [
    {
      key: "sources",
      title: t("Sources", "数据源"),
      about: t(
        "A source takes in events from files or the network, and writes them to a topic.",
        "数据源从文件或网络接收事件，并写入主题。",
      ),
      newTitle: t("New source", "新建数据源"),
      empty: t("No sources yet", "还没有数据源"),
      maker: "admin",
      stage: "source:",
      starters: {
        mysql: { type: "mysql", url: "mysql://millrace@localhost:3306", tables: ["shop.*"] },
        postgres: { type: "postgres", url: "postgres://millrace@localhost:5432/shop", tables: ["public.*"] },
      },
    },
    {
      key: "changes",
      title: t("Change messages", "变更消息"),
      about: t(
        "Turns a topic of messages from GoldenGate, Debezium, Canal or Maxwell into tables.",
        "把主题中 GoldenGate、Debezium、Canal 或 Maxwell 的消息转为表。",
      ),
      newTitle: t("New reader of changes", "新建变更读取"),
      empty: t("No change messages are read yet", "还没有读取变更消息"),
      maker: "admin",
      stage: "changes:",
      related: { to: "/databases", label: t("Databases", "数据库") },
    },
    {
      key: "tenants",
      title: t("Tenant definitions", "租户定义"),
      about: t("Which tables, rows and columns each tenant gets.", "每个租户可以获得哪些表、行和列。"),
      newTitle: t("New tenant", "新建租户"),
      empty: t("No tenants yet", "还没有租户"),
      maker: "admin",
      starters: {
        1: {
          tables: {
            "shop.orders": {
              columns: ["id", "phone"],
              where: { column: "region", equals: "eu" },
              mask: { phone: { keep: { last: 4 } } },
            },
          },
        },
      },
      related: { to: "/tenants", label: t("Tenants", "租户") },
    },
    {
      key: "sinks",
      title: t("Sinks", "输出"),
      about: t(
        "A sink sends topics and tables on to files and other systems.",
        "输出把主题和表的数据送往文件或其他系统。",
      ),
      newTitle: t("New sink", "新建输出"),
      empty: t("No sinks yet", "还没有输出"),
      maker: "admin",
      stage: "sink:",
      starters: { archive: { type: "archive", path: "archive" } },
    },
    {
      key: "contacts",
      title: t("Contacts", "联系人"),
      about: t(
        "A contact group lists who hears of an alert. Mail and SMS also need a channel.",
        "联系人组决定告警通知给谁。邮件和短信还需要配置渠道。",
      ),
      newTitle: t("New contact group", "新建联系人组"),
      empty: t("No contact groups yet", "还没有联系人组"),
      maker: "editor",
      related: { to: "/setup/channels", label: t("Channels", "渠道") },
    },
    {
      key: "channels",
      title: t("Channels", "渠道"),
      about: t("A channel says how mail and SMS leave.", "渠道决定邮件和短信如何发出。"),
      newTitle: t("New channel", "新建渠道"),
      empty: t("No channels yet", "还没有渠道"),
      maker: "admin",
      related: { to: "/setup/contacts", label: t("Contacts", "联系人") },
    },
    {
      key: "lists",
      title: t("Shared lists", "共享名单"),
      about: t(
        "Texts that several alerts use as keywords, or as a white or black list.",
        "供多个告警共用的文本，可作关键字、白名单或黑名单。",
      ),
      newTitle: t("New list", "新建名单"),
      empty: t("No lists yet", "还没有名单"),
      maker: "editor",
      related: { to: "/alerts/rules", label: t("Alert rules", "告警规则") },
    },
    {
      key: "topics",
      title: t("Topic settings", "主题设置"),
      about: t(
        "Where a topic is stored, and how much it keeps. One without settings has the defaults.",
        "主题的存储位置和保留量。未设置的主题使用默认值。",
      ),
      newTitle: t("New topic settings", "新建主题设置"),
      empty: t("Every topic has the defaults", "所有主题都使用默认设置"),
      maker: "admin",
      related: { to: "/topics", label: t("Topics", "主题") },
    },
  ];
}
