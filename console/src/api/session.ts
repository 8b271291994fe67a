import { createContext, use } from "react";
import type { Schemas } from "./client";

const ROLES: Schemas["Role"][] = ["tenant", "viewer", "editor", "admin"];

export const SessionContext = createContext<Schemas["Session"]>({ user: "", role: "viewer", by_link: false });

export function useSession(): Schemas["Session"] {
  return use(SessionContext);
}

/** Whether the user has at least this role. */
export function useMay(role: Schemas["Role"]): boolean {
  return ROLES.indexOf(useSession().role) >= ROLES.indexOf(role);
}
