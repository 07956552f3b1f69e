import { Anchor, Text } from "@mantine/core";
import { Link } from "wouter";
import { path } from "../api/client";
import type { RunTrace } from "../api/types";
import { when } from "../ui/format";
import { Status } from "../ui/parts";

export function RunLine({ run }: { run: RunTrace }) {
  return (
    <>
      <Status of={run.status} />
      <Text fz={12} c="dimmed" flex={1} truncate>
        {when(run.startedAt)}
      </Text>
      <Anchor component={Link} to={path`/runs/${run.id}`} fz={12}>
        Open run
      </Anchor>
    </>
  );
}
