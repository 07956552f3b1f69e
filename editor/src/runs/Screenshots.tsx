import type { Effect } from "../api/types";
export const Screenshots = (_: { effect: Effect }) => null;
