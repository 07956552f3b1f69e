/** @jsxImportSource preact */
import { useEffect, useRef, useState } from "preact/hooks";
import { Icon } from "./Icon";
import type { FileSummary } from "./protocol";
import { labels, settings } from "./settings";

const PREVIEW_PIXELS = 560;

export const summaryOf = (file: File): FileSummary => ({
  filename: file.name,
  mediaType: file.type,
  bytes: file.size,
});

export function Attachment({ file, load }: { file: FileSummary; load: () => Promise<Blob> }) {
  const [hasFailed, setFailed] = useState(false);
  const name = file.filename || labels.file;
  const download = async () => {
    // With its real type, a file that is opened could run on the host's site.
    const url = URL.createObjectURL(new Blob([await load()], { type: "application/octet-stream" }));
    const extension = file.filename ? "" : `.${file.mediaType.split(/[/;+]/)[1]}`;
    Object.assign(document.createElement("a"), { href: url, download: name + extension }).click();
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
  };
  const onClick = () => {
    setFailed(false);
    download().catch(() => setFailed(true));
  };
  return (
    <button type="button" class="attachment" onClick={onClick}>
      {/^image\/(png|jpeg|gif|webp|avif)$/.test(file.mediaType) && <Preview load={load} />}
      <span class="caption">
        <Icon name="file" />
        <bdi class="name">{name}</bdi>{" "}
        <bdi class="size">{hasFailed ? labels.unavailable : size(file.bytes)}</bdi>
      </span>
    </button>
  );
}

/** A canvas needs no permission from the host's content security policy, as a blob: image would. */
function Preview({ load }: { load: () => Promise<Blob> }) {
  const canvas = useRef<HTMLCanvasElement>(null);
  useEffect(() => {
    const element = canvas.current as HTMLCanvasElement;
    const draw = async () => {
      const image = await createImageBitmap(await load());
      const scale = Math.min(1, PREVIEW_PIXELS / Math.max(image.width, image.height));
      element.width = Math.ceil(image.width * scale);
      element.height = Math.ceil(image.height * scale);
      element.getContext("2d")?.drawImage(image, 0, 0, element.width, element.height);
      image.close();
    };
    const observer = new IntersectionObserver((entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      draw().catch(() => element.toggleAttribute("hidden", true));
    });
    observer.observe(element);
    return () => observer.disconnect();
  }, []);
  return <canvas ref={canvas} />;
}

function size(bytes: number) {
  const [unit, value] = bytes < 1e6 ? ["kilobyte", Math.ceil(bytes / 1e3)] : ["megabyte", bytes / 1e6];
  return value.toLocaleString(settings.language, { style: "unit", unit, maximumFractionDigits: 1 });
}
