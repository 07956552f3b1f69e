import { Checkbox, Group, Progress, Stack, Text } from "@mantine/core";
import { FileText, Trash2 } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import { useAction, usePages } from "../api/queries";
import type { CollectionSummary, DocumentSummary } from "../api/types";
import { Confirm, Empty, IconButton, Loaded, MorePages, Notice, Tag } from "../ui/components";
import { pluralize } from "../ui/format";

export function Documents({ collection }: { collection: CollectionSummary }) {
  const { name, progress, problems, unreadable } = collection;
  const [onlyUnreadable, setOnlyUnreadable] = useState(false);
  const documents = usePages("GET /knowledge/{name}/documents", {
    name,
    unreadable: onlyUnreadable && unreadable > 0,
  });
  return (
    <section className="card" aria-label="Documents">
      <Stack gap="xs" mb="sm">
        <h2>
          {pluralize(collection.documents - unreadable, "document")},{" "}
          {pluralize(collection.passages, "passage")}
        </h2>
        <Text fz={12} c="dimmed">
          From {collection.sources.join(", ")} and uploads. Embedded by {collection.embeddings}.
        </Text>
        {!!progress?.total && (
          <div>
            <Text size="sm" mb={4}>
              Indexing: {progress.done.toLocaleString()} of {pluralize(progress.total, "document")},{" "}
              {pluralize(progress.embedded, "passage")} so far
            </Text>
            <Progress aria-label="Indexing" animated value={(100 * progress.done) / progress.total} />
          </div>
        )}
        {problems.map((problem) => (
          <Notice key={problem} tone="bad">
            {problem}
          </Notice>
        ))}
        {unreadable > 0 && (
          <Checkbox
            label={`Only the ${pluralize(unreadable, "file")} that could not be read`}
            checked={onlyUnreadable}
            onChange={(event) => setOnlyUnreadable(event.target.checked)}
          />
        )}
      </Stack>
      <Loaded query={documents}>
        {(items) =>
          items.length ? (
            items.map((each) => <DocumentLine key={each.id} name={name} document={each} />)
          ) : (
            <Empty icon={FileText} title="No documents yet">
              Upload some, or put them in knowledge/{name}/.
            </Empty>
          )
        }
      </Loaded>
      <MorePages pages={documents} />
    </section>
  );
}

function DocumentLine({ name, document }: { name: string; document: DocumentSummary }) {
  const { source, customer, title, error } = document;
  const [isRemoving, setRemoving] = useState(false);
  const remove = useAction(
    () => api("DELETE /knowledge/{name}/documents", { name, source, customer: customer ?? "" }),
    "/knowledge",
  );
  return (
    <Group className="document" gap="xs" wrap="nowrap">
      <Stack gap={0} flex={1}>
        <Text size="sm" fw={600}>
          {source}
        </Text>
        <Text fz={12} c={error ? "var(--bad)" : "dimmed"}>
          {error ?? `${title} · ${pluralize(document.passages, "passage")}`}
        </Text>
      </Stack>
      {customer && <Tag tone="info">Only {customer}</Tag>}
      {document.origin === "added" && (
        <IconButton label={`Remove ${source}`} icon={Trash2} onClick={() => setRemoving(true)} />
      )}
      {isRemoving && (
        <Confirm title={`Remove ${source}?`} verb="Remove" action={remove} onClose={() => setRemoving(false)}>
          No search finds it afterwards. This cannot be undone.
        </Confirm>
      )}
    </Group>
  );
}
