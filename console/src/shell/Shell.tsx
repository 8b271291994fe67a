import {
  Alert,
  Anchor,
  AppShell,
  Badge,
  Burger,
  Button,
  Group,
  Kbd,
  Menu,
  NavLink,
  ScrollArea,
  Text,
} from "@mantine/core";
import { useDisclosure, useHotkeys } from "@mantine/hooks";
import {
  type Icon,
  IconAddressBook,
  IconArchive,
  IconArrowsJoin,
  IconBell,
  IconBuildingCommunity,
  IconDatabase,
  IconDatabaseExport,
  IconDatabaseImport,
  IconHelpHexagon,
  IconMailX,
  IconRouter,
  IconServer2,
  IconSitemap,
  IconSql,
  IconStack2,
  IconTable,
  IconUser,
  IconUsers,
} from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Link, Navigate, Outlet, useLocation, useNavigate } from "react-router";
import { api } from "../api/client";
import { useMay, useSession } from "../api/session";
import { useTail } from "../api/tail";
import { useT } from "../language";
import { Preferences } from "./Preferences";

interface Place {
  to: string;
  label: string;
  icon: Icon;
  /** Other paths that belong to it. */
  also?: string[];
  count?: number;
}

export function Shell(): ReactNode {
  const [t, session, isAdmin, navigate, { pathname }] = [
    useT(),
    useSession(),
    useMay("admin"),
    useNavigate(),
    useLocation(),
  ];
  const isStaff = useMay("viewer");
  const [opened, { toggle, close }] = useDisclosure();
  const active = api.useQuery("get", "/api/v1/alerts/active", {}, { refetchInterval: 15_000, enabled: isStaff });
  const signOut = api.useMutation("delete", "/api/v1/session");
  // The outbox reads the same record at the same moment, and may be a little later.
  useTail(isStaff ? { topic: "_alerts" } : null, "", () => window.setTimeout(() => void active.refetch(), 150));
  const firing = active.data?.filter((alert) => !alert.acknowledged_by && !alert.silenced).length;
  const tenants = { to: "/tenants", label: t("Tenants", "租户"), icon: IconBuildingCommunity };
  const query = { to: "/query", label: t("Query", "查询"), icon: IconSql };
  const account = { to: "/account", label: t("Password and tokens", "密码与令牌"), icon: IconUser };
  const staffPlaces: Place[] = [
    { to: "/", label: t("Overview", "总览"), icon: IconSitemap },
    { to: "/tables", label: t("Tables", "表"), icon: IconTable, also: ["/rules"] },
    query,
    { to: "/flows", label: t("Flows", "流计算"), icon: IconArrowsJoin },
    { to: "/unknown", label: t("Unknown lines", "未识别的行"), icon: IconHelpHexagon },
    {
      to: "/alerts",
      label: t("Alerts", "告警"),
      icon: IconBell,
      also: ["/alert-rules", "/setup/lists"],
      count: firing,
    },
    { to: "/topics", label: t("Topics", "主题"), icon: IconStack2, also: ["/setup/topics"] },
    { to: "/dead-letters", label: t("Dead letters", "死信"), icon: IconMailX },
    { to: "/setup/sources", label: t("Sources", "数据源"), icon: IconDatabaseImport },
    { to: "/setup/sinks", label: t("Sinks", "输出"), icon: IconDatabaseExport },
    { to: "/archives", label: t("Archives", "归档与重放"), icon: IconArchive },
    { to: "/setup/contacts", label: t("Contacts", "联系人"), icon: IconAddressBook, also: ["/setup/channels"] },
    { to: "/agents", label: t("Agents", "采集端"), icon: IconRouter, also: ["/labels"] },
    { to: "/databases", label: t("Databases", "数据库"), icon: IconDatabase, also: ["/setup/changes"] },
    { ...tenants, also: ["/setup/tenants"] },
    { to: "/cluster", label: t("Cluster", "集群"), icon: IconServer2 },
    ...(isAdmin ? [{ to: "/admin", label: t("Users and audit", "用户与审计"), icon: IconUsers }] : []),
  ];
  const places: Place[] = isStaff ? staffPlaces : [tenants, query, account];
  useHotkeys(places.slice(0, 10).map(({ to }, at) => [`alt+${(at + 1) % 10}`, () => void navigate(to)]));
  const isHere = ({ to, also = [] }: Place): boolean =>
    [to, ...also].some((path) => pathname === path || pathname.startsWith(`${path}/`));
  return (
    <AppShell
      header={{ height: 48 }}
      navbar={{ width: 208, breakpoint: "sm", collapsed: { mobile: !opened } }}
      padding="md"
    >
      <AppShell.Header>
        <Group h="100%" px="md" gap="xs" wrap="nowrap">
          <Burger opened={opened} onClick={toggle} hiddenFrom="sm" size="sm" aria-label={t("Menu", "菜单")} />
          <img src="/icon.svg" alt="" width={24} height={24} />
          <Text fw={700} flex={1}>
            Millrace
          </Text>
          <Preferences />
          <Menu position="bottom-end">
            <Menu.Target>
              <Button variant="subtle" color="gray" size="compact-sm" leftSection={<IconUser size={16} />}>
                {session.user}
              </Button>
            </Menu.Target>
            <Menu.Dropdown>
              <Menu.Item component={Link} to={account.to}>
                {account.label}
              </Menu.Item>
              <Menu.Item onClick={() => signOut.mutate({}, { onSuccess: () => window.location.assign("/") })}>
                {t("Sign out", "退出登录")}
              </Menu.Item>
            </Menu.Dropdown>
          </Menu>
        </Group>
      </AppShell.Header>
      <AppShell.Navbar p="xs">
        <AppShell.Section grow component={ScrollArea}>
          {places.map((place) => (
            <NavLink
              key={place.to}
              component={Link}
              to={place.to}
              label={place.label}
              active={isHere(place)}
              aria-current={isHere(place) ? "page" : undefined}
              onClick={close}
              py={6}
              leftSection={<place.icon size={18} stroke={1.6} />}
              rightSection={
                place.count ? (
                  <Badge color="red" size="sm">
                    {place.count}
                  </Badge>
                ) : null
              }
              style={{ borderRadius: "var(--mantine-radius-md)" }}
            />
          ))}
        </AppShell.Section>
        {session.by_link && pathname !== "/account" && (
          <Alert p="xs" mb="xs">
            <Anchor component={Link} to="/account" size="sm">
              {t("Set a password, to come back without a link", "设置密码，下次无需链接即可登录")}
            </Anchor>
          </Alert>
        )}
        <Text size="xs" c="dimmed" px="xs" visibleFrom="sm">
          <Kbd size="xs">Alt</Kbd> + <Kbd size="xs">1</Kbd>…<Kbd size="xs">9</Kbd> {t("pages", "切换页面")}
        </Text>
      </AppShell.Navbar>
      <AppShell.Main>
        {isStaff || places.some(isHere) ? <Outlet /> : <Navigate to={tenants.to} replace />}
      </AppShell.Main>
    </AppShell>
  );
}
