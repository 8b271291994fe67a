/** Of a chart's series. */
export const COLORS = ["cyan.6", "violet.5", "orange.5", "green.6", "pink.5", "blue.6", "yellow.5", "teal.8"];
