import { Card, Group, Pagination, Table } from "@mantine/core";
import { type ReactNode, useState } from "react";
import { useT } from "../../../language";

interface Props<T> {
  heads: string[];
  items: T[];
  /** The rows on a page. */
  size?: number;
  /** Gives a `Table.Tr` with a key. */
  children: (item: T) => ReactNode;
}

/** A table that lays out a page of rows at a time. */
export function Listing<T>({ heads, items, size = 100, children }: Props<T>): ReactNode {
  const { shown, pager } = usePaged(items, size);
  return (
    <>
      <Card withBorder padding={0}>
        <Table.ScrollContainer minWidth={640} type="native">
          <Table verticalSpacing="xs" horizontalSpacing="md">
            <Table.Thead>
              <Table.Tr>
                {heads.map((head) => (
                  <Table.Th key={head} style={{ whiteSpace: "nowrap" }}>
                    {head}
                  </Table.Th>
                ))}
              </Table.Tr>
            </Table.Thead>
            <Table.Tbody>{shown.map((item) => children(item))}</Table.Tbody>
          </Table>
        </Table.ScrollContainer>
      </Card>
      {pager}
    </>
  );
}

export function usePaged<T>(items: T[], size: number): { shown: T[]; pager: ReactNode } {
  const [t, [wanted, setPage]] = [useT(), useState(1)];
  const total = Math.ceil(items.length / size);
  const page = Math.max(1, Math.min(wanted, total));
  const pager = total > 1 && (
    <Group justify="center">
      <Pagination
        total={total}
        value={page}
        onChange={setPage}
        getControlProps={(control) => ({
          "aria-label": control === "next" ? t("Next page", "下一页") : t("Previous page", "上一页"),
        })}
      />
    </Group>
  );
  return { shown: items.slice((page - 1) * size, page * size), pager };
}
