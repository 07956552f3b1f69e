import { Anchor, Text } from "@mantine/core";
import { Link } from "wouter";
import { path } from "../api/client";
import type { RunTrace } from "../api/types";
import { Status } from "../ui/components";
import { formatTime } from "../ui/format";

export function RunLine({ run }: { run: RunTrace }) {
  return (
    <>
      <Status of={run.status} />
      <Text fz={12} c="dimmed" flex={1} truncate>
        {formatTime(run.startedAt)}
      </Text>
      <Anchor component={Link} to={path`/runs/${run.id}`} fz={12}>
        Open run
      </Anchor>
    </>
  );
}
