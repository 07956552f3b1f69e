import { Anchor, Modal, Text } from "@mantine/core";
import { useEffect, useState } from "react";
import { request } from "../api/client";
import { isObject } from "../api/json";
import { showError } from "../api/queries";
import { download } from "../ui/download";

const FILE_ID = /^[\da-f]{16}-[\da-f]{16}$/;

/** Files need the Authorization header, which an `src` or `href` cannot send. */
const fetchFile = async (id: string) => (await request("GET /files/{id}", { id })).blob();

/** The screenshot and the downloads that a browser task's step or approval refers to. */
export function BrowserFiles({ report }: { report: unknown }) {
  if (!isObject(report) || !FILE_ID.test(String(report.screenshot))) return null;
  const downloads = Array.isArray(report.downloads) ? report.downloads.filter(isObject) : [];
  return (
    <>
      <Screenshot id={String(report.screenshot)} title={String(report.title || report.url || "The page")} />
      {downloads.map(({ id, name }) => (
        <Anchor
          key={String(id)}
          component="button"
          fz={12}
          ta="left"
          onClick={() => fetchFile(String(id)).then((file) => download(String(name), file), showError)}
        >
          Download {String(name)}
        </Anchor>
      ))}
    </>
  );
}

function Screenshot({ id, title }: { id: string; title: string }) {
  const [source, setSource] = useState<string | null>();
  const [isEnlarged, setEnlarged] = useState(false);
  useEffect(() => {
    const address = fetchFile(id).then(URL.createObjectURL, () => null);
    address.then(setSource);
    return () => void address.then((made) => made && URL.revokeObjectURL(made));
  }, [id]);

  if (source === null)
    return (
      <Text fz={12} c="dimmed">
        The screenshot could not be loaded.
      </Text>
    );
  const picture = source && <img src={source} alt={`Screenshot: ${title}`} width="100%" />;
  return (
    <>
      <button
        type="button"
        className="screenshot"
        aria-label="Enlarge the screenshot"
        onClick={() => setEnlarged(true)}
      >
        {picture}
      </button>
      <Modal opened={isEnlarged} title={title} size={1100} onClose={() => setEnlarged(false)}>
        {picture}
      </Modal>
    </>
  );
}
