import { Autocomplete, Button, FileButton, Group, Modal, Select } from "@mantine/core";
import { BookOpen, RefreshCw, Upload } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import { showError, showNotification, useAction, useApi } from "../api/queries";
import { allowSameFile, Empty, Loaded, Page } from "../ui/components";
import { pluralize } from "../ui/format";
import { Documents } from "./Documents";
import { Questions } from "./Questions";

const FORMATS = ".pdf,.docx,.html,.htm,.md,.markdown,.txt,.csv,.tsv,.xlsx";
/** A request holds 16 MiB, and base64 adds a third. */
const LARGEST_UPLOAD = 12_000_000;

export function KnowledgePage() {
  const collections = useApi("GET /knowledge", {}, { refetchInterval: 2000 });
  const [chosen, choose] = useState<string | null>(null);
  const [isUploading, setUploading] = useState(false);
  const all = collections.data?.items ?? [];
  const names = all.map(({ name }) => name);
  const shown = all.find(({ name }) => name === chosen) ?? all[0];
  const sync = useAction(async (name: string) => {
    const { added, changed, removed } = await api("POST /knowledge/{name}/sync", { name });
    showNotification(`${added} added, ${changed} changed, ${removed} removed.`);
  }, "/knowledge");
  const upload = (
    <Button leftSection={<Upload size={14} />} onClick={() => setUploading(true)}>
      Upload
    </Button>
  );
  const tools = shown && (
    <>
      <Select
        aria-label="Collection"
        data={names}
        value={shown.name}
        onChange={choose}
        allowDeselect={false}
      />
      <Button
        variant="default"
        leftSection={<RefreshCw size={14} />}
        loading={sync.isPending}
        onClick={() => sync.mutate(shown.name)}
      >
        Sync now
      </Button>
      {upload}
    </>
  );
  return (
    <Page title="Knowledge" tools={tools}>
      <Loaded query={collections}>
        {() =>
          shown ? (
            <div className="knowledge" key={shown.name}>
              <Documents collection={shown} />
              <Questions name={shown.name} />
            </div>
          ) : (
            <div className="card">
              <Empty icon={BookOpen} title="No documents yet" action={upload}>
                Agents can answer from PDF, Word, HTML, Markdown, text, CSV and Excel files.
              </Empty>
            </div>
          )
        }
      </Loaded>
      {isUploading && (
        <UploadDialog
          names={names}
          first={shown?.name ?? "help"}
          onClose={(name) => {
            setUploading(false);
            if (name) choose(name);
          }}
        />
      )}
    </Page>
  );
}

function UploadDialog(props: { names: string[]; first: string; onClose: (name?: string) => void }) {
  const [typed, setTyped] = useState(props.first);
  const name = typed.trim();
  const upload = useAction(async (files: File[]) => {
    let stored = 0;
    for (const file of files) {
      // One file's failure does not stop the others.
      await uploadFile(name, file).then(() => stored++, showError);
    }
    if (!stored) return;
    showNotification(`Uploaded ${pluralize(stored, "document")}.`);
    props.onClose(name);
  }, "/knowledge");
  return (
    <Modal opened title="Upload documents" onClose={() => props.onClose()}>
      <Autocomplete
        label="Collection"
        description="A new name makes a new collection. A file replaces an earlier upload of the same name."
        data={props.names}
        value={typed}
        onChange={setTyped}
      />
      <Group justify="end" mt="lg">
        <FileButton
          multiple
          accept={FORMATS}
          onChange={upload.mutate}
          inputProps={{ onClick: allowSameFile }}
        >
          {(button) => (
            <Button {...button} disabled={!name} loading={upload.isPending}>
              Choose files
            </Button>
          )}
        </FileButton>
      </Group>
    </Modal>
  );
}

async function uploadFile(name: string, file: File) {
  if (file.size > LARGEST_UPLOAD)
    throw new Error(`${file.name} is larger than 12 MB. Put it in knowledge/${name}/ instead.`);
  const url = await new Promise<string>((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result as string);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
  await api(
    "POST /knowledge/{name}/documents",
    { name },
    { source: file.name, data: url.split(",")[1] ?? "" },
  );
}
