import type { ComponentType } from "react";
import type { RouteObject } from "react-router";
import { Crashed, Gate, NotFound } from "./Gate";

/** Each page is loaded when it is first opened. */
function page(path: string, load: () => Promise<{ default: ComponentType }>): RouteObject {
  return { path, ErrorBoundary: Crashed, lazy: async () => ({ Component: (await load()).default }) };
}

export const routes: RouteObject[] = [
  {
    Component: Gate,
    HydrateFallback: () => null,
    children: [
      page("/", () => import("../pages/overview/Overview")),
      page("/tables", () => import("../pages/tables/Tables")),
      page("/tables/:name", () => import("../pages/tables/Table")),
      page("/rules/:name?", () => import("../pages/rules/RuleEditor")),
      page("/query", () => import("../pages/query/Query")),
      page("/flows/:name?", () => import("../pages/flows/Flows")),
      page("/archives/:tab?", () => import("../pages/archives/Archives")),
      page("/unknown", () => import("../pages/unknown/Unknown")),
      page("/topics/:name?", () => import("../pages/topics/Topics")),
      page("/dead-letters", () => import("../pages/dead/DeadLetters")),
      page("/alerts/:tab?", () => import("../pages/alerts/Alerts")),
      page("/alert-rules/:name?", () => import("../pages/alerts/AlertEditor")),
      page("/setup/:section/:name?", () => import("../pages/setup/Setup")),
      page("/agents/:tab?", () => import("../pages/agents/Agents")),
      page("/labels/:name?", () => import("../pages/agents/Label")),
      page("/databases", () => import("../pages/databases/Databases")),
      page("/tenants", () => import("../pages/tenants/Tenants")),
      page("/tenants/:name/:table", () => import("../pages/tenants/Granted")),
      page("/cluster", () => import("../pages/cluster/Cluster")),
      page("/admin/:tab?", () => import("../pages/admin/Admin")),
      page("/account", () => import("../pages/admin/Account")),
      { path: "*", Component: NotFound },
    ],
  },
];
