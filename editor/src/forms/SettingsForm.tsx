import { Accordion, Button, Stack } from "@mantine/core";
import type { FlowDetail, FlowProblem, Schema, Values } from "../api/types";
import { useDraft } from "../flow/draft";
import { Notice, Tag } from "../ui/components";
import { Field, FormContext, shortMessage } from "./Field";
import { resolve, withValue } from "./schema";
import "./forms.css";

interface Props {
  /** Without one, these are the flow's own settings. */
  node?: string;
  schema: Schema;
  sections?: Record<string, string>;
  values: Values;
  problems: FlowProblem[];
}

const LEADING = ["systemPrompt", "prompt", "path"];
const TRAILING = ["maxMessageLength", "maxHistoryLength", "extraHeaders", "extraBody"];

/** A form for any settings model, made from its JSON Schema alone. */
export function SettingsForm({ node, schema, sections = {}, values, problems }: Props) {
  const draft = useDraft();
  const properties = schema.properties ?? {};

  const save = (at: string[], value: unknown, origin?: string) =>
    draft.edit((flow: FlowDetail) => {
      const [key = "", inner] = at;
      const owner = node && draft.currentName(node);
      const current = (owner ? flow.nodes.find(({ name }) => name === owner)?.settings : flow.settings)?.[
        key
      ];
      const [first = ""] = Object.keys(resolve(properties[key] ?? {}, schema).properties ?? {});
      const whole = inner && typeof current === "string" ? { [first]: current } : current;
      return [{ op: "set", node: owner, values: { [key]: withValue(whole, at.slice(1), value) } }];
    }, origin);

  const rank = (name: string) =>
    schema.required?.includes(name) ? 0 : LEADING.includes(name) ? 1 : TRAILING.includes(name) ? 3 : 2;
  const names = Object.keys(properties)
    .filter((name) => !node || (name !== "type" && name !== "name"))
    .sort((one, other) => rank(one) - rank(other));
  const bySection = Map.groupBy(names, (name) => (name === "displayName" ? "" : (sections[name] ?? "")));
  const own = (bySection.get("") ?? []).sort(
    (a, b) => Number(a === "displayName") - Number(b === "displayName"),
  );
  const folded = [...bySection].filter(([section]) => section);
  const topField = ({ field }: FlowProblem) => field.split(".")[0] ?? "";

  const fields = (shown: string[]) => (
    <Stack gap="md">
      {shown.map((name) => (
        <Field
          key={name}
          at={[name]}
          schema={properties[name] ?? {}}
          value={values[name]}
          isRequired={schema.required?.includes(name)}
        />
      ))}
    </Stack>
  );

  return (
    <FormContext value={{ root: schema, problems, scope: node ? { node } : undefined, save }}>
      <Stack gap="md">
        {problems
          .filter((problem) => !names.includes(topField(problem)))
          .map((problem) => (
            <Notice
              key={problem.message}
              tone={problem.severity === "error" ? "bad" : "warn"}
              action={
                problem.message.includes("unknown field") && (
                  <Button variant="default" size="compact-xs" onClick={() => save([problem.field], null)}>
                    Remove
                  </Button>
                )
              }
            >
              {shortMessage(problem)}
            </Notice>
          ))}
        {fields(own)}
        {folded.length > 0 && (
          <Accordion multiple className="sections" transitionDuration={0}>
            {folded.map(([section, shown]) => {
              const set = shown.filter((name) => values[name] != null).length;
              const hasProblem = problems.some((problem) => shown.includes(topField(problem)));
              return (
                <Accordion.Item key={section} value={section}>
                  <Accordion.Control>
                    {section} {hasProblem ? <Tag tone="warn">Check</Tag> : set > 0 && <Tag>{set} set</Tag>}
                  </Accordion.Control>
                  <Accordion.Panel>{fields(shown)}</Accordion.Panel>
                </Accordion.Item>
              );
            })}
          </Accordion>
        )}
      </Stack>
    </FormContext>
  );
}
