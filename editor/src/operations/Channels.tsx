import { Anchor, Group, Text } from "@mantine/core";
import { Link } from "wouter";
import { useApi } from "../api/queries";
import { Tag } from "../ui/components";

/** Each channel's health, and its messages that have not been sent. */
export function Channels() {
  const channels = useApi("GET /channels", {}, { refetchInterval: 5000 }).data?.items;
  if (!channels?.length) return null;
  return (
    <section className="channels" aria-label="Channels">
      {channels.map(({ name, kind, link, healthy, error, queued, failed, unknown }) => (
        <article key={name} className="card" aria-label={name}>
          <Group gap="xs" wrap="nowrap">
            <h2 className="clipped">
              {name} <span className="caption">{kind}</span>
            </h2>
            <Tag tone={healthy ? "good" : "bad"} dot>
              {healthy ? "Healthy" : "Has a fault"}
            </Tag>
          </Group>
          {error && <Text size="sm">{error}</Text>}
          {link && (
            <Anchor href={link} target="_blank" rel="noreferrer" size="sm" underline="always">
              {link}
            </Anchor>
          )}
          <Text fz={12} c="dimmed">
            {queued.toLocaleString()} queued
            {failed + unknown > 0 && (
              <>
                {" · "}
                <Anchor component={Link} to="/inbox" fz="inherit" underline="always">
                  {failed.toLocaleString()} failed, {unknown.toLocaleString()} unknown
                </Anchor>
              </>
            )}
          </Text>
        </article>
      ))}
    </section>
  );
}
