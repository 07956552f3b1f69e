/** Finds the pages. Each file in `pages/` exports one, which gives both its routes and its navigation entry. */

import type { LucideIcon } from "lucide-react";
import type { ComponentType } from "react";
import type { RouteComponentProps } from "wouter";

export interface PageDefinition {
  name: string;
  icon: LucideIcon;
  /** Its position in the navigation bar, lowest first. */
  order: number;
  /** The component for each path, such as `/runs/:id`. The navigation entry leads to the first path. */
  routes: Record<string, ComponentType<RouteComponentProps>>;
  /** Shown after the name. */
  Badge?: ComponentType;
}

export const PAGES = Object.values(
  import.meta.glob<PageDefinition>("../pages/*.tsx", { eager: true, import: "page" }),
).toSorted((a, b) => a.order - b.order);

export const homeOf = (page: PageDefinition) => Object.keys(page.routes)[0] ?? "/";

/** The first segment of a path, which decides the page. */
export const sectionOf = (path: string) => path.split("/")[1];

export const isCurrent = (page: PageDefinition, path: string) =>
  Object.keys(page.routes).some((route) => sectionOf(route) === sectionOf(path));
