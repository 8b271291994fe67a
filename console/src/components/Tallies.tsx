import { Box, SimpleGrid, Text } from "@mantine/core";
import type { ReactNode } from "react";

/** A line of small figures, each under its label. */
export function Tallies({
  tallies,
  cols = 4,
}: {
  tallies: [label: string, figure: string][];
  cols?: number;
}): ReactNode {
  return (
    <SimpleGrid cols={{ base: 2, xs: cols }}>
      {tallies.map(([label, figure]) => (
        <Box key={label} role="group" aria-label={label}>
          <Text size="xs" c="dimmed">
            {label}
          </Text>
          <Text fw={600}>{figure}</Text>
        </Box>
      ))}
    </SimpleGrid>
  );
}
