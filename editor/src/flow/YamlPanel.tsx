import { Code } from "../code/Code";
import { useDebouncedSave } from "../forms/useDebouncedSave";
import { useDraft, useFlow } from "./draft";
import { useView } from "./view";

export function YamlPanel() {
  const draft = useDraft();
  const flow = useFlow();
  const reveal = useView((view) => view.reveal);
  const { text, type, flush } = useDebouncedSave(flow.text, (typed, origin) =>
    draft.change(() => ({ text: typed }), origin),
  );
  return (
    <Code
      label="Flow YAML"
      language="yaml"
      value={text}
      onChange={type}
      onBlur={flush}
      problems={flow.problems}
      reveal={reveal}
    />
  );
}
