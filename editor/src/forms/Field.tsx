import {
  Anchor,
  Autocomplete,
  Input,
  Select,
  Stack,
  Switch,
  TagsInput,
  Textarea,
  TextInput,
} from "@mantine/core";
import { createContext, type ReactNode, use, useEffect, useState } from "react";
import { isObject, toText } from "../api/json";
import type { FlowProblem, Schema } from "../api/types";
import { useFlow } from "../flow/draft";
import { Help } from "../ui/components";
import { label as labelOf } from "../ui/format";
import { ModelField } from "./ModelField";
import { ScriptField, type TemplateScope } from "./ScriptField";
import { type Kind, kindOf, read, resolve, write } from "./schema";
import { useDebouncedSave } from "./useDebouncedSave";

export interface Form {
  root: Schema;
  problems: FlowProblem[];
  scope?: TemplateScope;
  save: (at: string[], value: unknown, origin?: string) => Promise<unknown>;
}

export const FormContext = createContext<Form>(null as never);

interface Props {
  at: string[];
  schema: Schema;
  value: unknown;
  isRequired?: boolean;
  /** An empty text is a value of its own, and does not mean the default. */
  mayBeEmpty?: boolean;
}

interface WrapperProps {
  label: string;
  description?: ReactNode;
  error?: string;
  withAsterisk?: boolean;
}

const HINTS: Partial<Record<Kind, string>> = {
  template: "Text, or {{ to insert a value",
  anything: "A value, or lines of name: value",
  structure: "name: value",
};

/** A message without the node's name, which the form already shows. */
export function shortMessage({ message, field }: FlowProblem): string {
  const cause = message.replace(/^"[^"]*": /, "").replace(`${field}: `, "");
  return cause === `"${field}" is required.`
    ? "This is required."
    : cause.replace(/^./, (c) => c.toUpperCase());
}

export function Field({ at, schema: declared, value, isRequired, mayBeEmpty }: Props) {
  const { root, problems, scope, save } = use(FormContext);
  const schema = resolve(declared, root);
  const [isComputed, setComputed] = useState(typeof value === "string");
  const mayBeComputed = schema.format === "template" && !!schema.items;
  const suggestions = useSuggestions(at);
  const kind = kindOf(schema, mayBeComputed && isComputed ? (value ?? "") : value);
  const path = at.join(".");
  const problem = problems.find(
    ({ field }) => field === path || (kind !== "group" && field.startsWith(`${path}.`)),
  );
  const wrapper: WrapperProps = {
    label: labelOf(at.at(-1) ?? ""),
    description: schema.description && <Help text={schema.description} />,
    error: problem && shortMessage(problem),
    withAsterisk: isRequired,
  };
  const fallback = schema.default == null ? undefined : toText(schema.default).replaceAll("\n", "\\n");
  const tone = problem?.severity === "warning" ? "warn" : undefined;

  function control() {
    if (kind === "template" && suggestions) {
      return <Line at={at} schema={schema} value={value} wrapper={wrapper} kind={kind} />;
    }
    switch (kind) {
      case "switch":
        return (
          <Toggle
            wrapper={wrapper}
            isOn={Boolean(value ?? schema.default)}
            save={(isOn) => save(at, isOn === schema.default ? null : isOn)}
          />
        );
      case "switch-or-text":
        return <SwitchOrText at={at} value={value} wrapper={wrapper} />;
      case "choice": {
        const choices = schema.enum ?? [];
        const written = toText(value ?? schema.default).toLowerCase();
        return (
          <Select
            {...wrapper}
            data={choices.map(String)}
            value={choices.map(String).find((choice) => choice.toLowerCase() === written) ?? null}
            allowDeselect={!isRequired && fallback === undefined}
            onChange={(chosen) => save(at, choices.find((choice) => String(choice) === chosen) ?? null)}
          />
        );
      }
      case "group":
        return <Group at={at} schema={schema} value={value} wrapper={wrapper} isAlwaysOn={!!declared.$ref} />;
      case "list":
        return <List at={at} value={value} wrapper={wrapper} />;
      case "model":
      case "number":
      case "text":
        return (
          <Line
            at={at}
            schema={schema}
            value={value}
            wrapper={wrapper}
            kind={kind}
            hint={mayBeEmpty && value === "" ? "Empty" : fallback}
          />
        );
      default:
        return (
          <Input.Wrapper {...wrapper} labelElement="div">
            <ScriptField
              label={wrapper.label}
              kind={kind}
              value={value}
              save={(typed, origin) => save(at, typed, origin)}
              scope={schema.format && !schema.multiline ? scope : undefined}
              hint={fallback || (schema.format || schema.type === "object" ? HINTS[kind] : undefined)}
              lines={schema.format === "prompt" ? 3 : schema.multiline ? 6 : 1}
              isInvalid={problem?.severity === "error"}
            />
          </Input.Wrapper>
        );
    }
  }
  return (
    <div className="field" data-tone={tone}>
      {control()}
      {mayBeEmpty && !value && (
        <Anchor component="button" fz={12} onClick={() => save(at, value === "" ? null : "")}>
          {value === "" ? "Use the default" : "Make it empty"}
        </Anchor>
      )}
      {mayBeComputed && value == null && (
        <Anchor component="button" fz={12} onClick={() => setComputed(!isComputed)}>
          {isComputed ? "Type a list instead" : "Use a template instead"}
        </Anchor>
      )}
    </div>
  );
}

/** Suggests the project's tools, nodes, flows, brokers or channels. A node with a `server` uses that server's tools instead. */
function useSuggestions(at: string[]) {
  const { root } = use(FormContext);
  const { suggestions } = useFlow();
  return root.properties?.server && at.length === 1 ? undefined : suggestions[at.slice(-2).join(".")];
}

function Toggle({
  wrapper,
  isOn,
  save,
}: {
  wrapper: WrapperProps;
  isOn: boolean;
  save: (isOn: boolean) => unknown;
}) {
  const [shown, setShown] = useState(isOn);
  useEffect(() => setShown(isOn), [isOn]);
  return (
    <Switch
      label={wrapper.label}
      description={wrapper.description}
      error={wrapper.error}
      checked={shown}
      onChange={({ target }) => {
        setShown(target.checked);
        save(target.checked);
      }}
    />
  );
}

/** For a setting such as `confirm`, which is on with either `true` or a text. */
function SwitchOrText({ at, value, wrapper }: Omit<Props, "schema"> & { wrapper: WrapperProps }) {
  const { save } = use(FormContext);
  const label = `${wrapper.label} text`;
  return (
    <>
      <Toggle wrapper={wrapper} isOn={!!value} save={(isOn) => save(at, isOn || null)} />
      {!!value && (
        <Input.Wrapper className="field-group" label={label} labelElement="div">
          <ScriptField
            label={label}
            kind="template"
            value={value === true ? null : value}
            save={(typed, origin) => save(at, typed ?? true, origin)}
            hint="Optional"
            lines={1}
          />
        </Input.Wrapper>
      )}
    </>
  );
}

function Group({
  at,
  schema,
  value,
  wrapper,
  isAlwaysOn,
}: Props & { wrapper: WrapperProps; isAlwaysOn: boolean }) {
  const { save } = use(FormContext);
  const isOn = value != null && value !== false;
  // A bare word, as in `authentication: none`, is short for the group's first field.
  const [first = ""] = Object.keys(schema.properties ?? {});
  const values = isObject(value) ? value : typeof value === "string" ? { [first]: value } : {};
  const fields = (
    <Stack gap="sm" className="field-group">
      {Object.entries(schema.properties ?? {}).map(([name, field]) => (
        <Field
          key={name}
          at={[...at, name]}
          schema={field}
          value={values[name]}
          isRequired={schema.required?.includes(name)}
          mayBeEmpty={isAlwaysOn && field.type === "string" && !!field.default}
        />
      ))}
    </Stack>
  );
  return isAlwaysOn ? (
    <details>
      <summary>{wrapper.label}</summary>
      <Input.Description>{wrapper.description}</Input.Description>
      {fields}
    </details>
  ) : (
    <>
      <Toggle wrapper={wrapper} isOn={isOn} save={(on) => save(at, on ? {} : null)} />
      {isOn && fields}
    </>
  );
}

function List({ at, value, wrapper }: Omit<Props, "schema"> & { wrapper: WrapperProps }) {
  const { save } = use(FormContext);
  const suggestions = useSuggestions(at);
  const { text, type } = useDebouncedSave([value ?? []].flat().join("\n"), (typed, origin) =>
    save(at, typed ? typed.split("\n") : null, origin),
  );
  return (
    <TagsInput
      {...wrapper}
      data={suggestions}
      splitChars={[]}
      placeholder="Type, then Enter"
      value={text ? text.split("\n") : []}
      onChange={(items) => type(items.join("\n"))}
    />
  );
}

function Line({
  at,
  schema,
  value,
  wrapper,
  kind,
  hint,
}: Props & { wrapper: WrapperProps; kind: Kind; hint?: string }) {
  const { save } = use(FormContext);
  const suggestions = useSuggestions(at) ?? schema.examples?.map(String);
  const { text, type, flush } = useDebouncedSave(write(value, kind), (typed, origin) =>
    save(at, read(typed, kind), origin),
  );
  const placeholder = hint ?? (schema.format === "duration-text" ? "Such as 20s or 5m" : undefined);
  const shared = {
    ...wrapper,
    value: text,
    placeholder,
    onBlur: flush,
    spellCheck: false,
    autoComplete: "off",
  };
  if (kind === "model") return <ModelField {...shared} provider={schema.provider} onChange={type} />;
  if (suggestions) return <Autocomplete {...shared} data={suggestions} limit={50} onChange={type} />;
  if (kind === "number") return <TextInput {...shared} onChange={(event) => type(event.target.value)} />;
  // An input would drop the line breaks of a text that has some.
  const onKeyDown = (event: React.KeyboardEvent) => {
    if (event.key === "Enter" && !event.shiftKey && schema.format !== "multiline") event.preventDefault();
  };
  return (
    <Textarea
      {...shared}
      autosize
      maxRows={10}
      onKeyDown={onKeyDown}
      onChange={(event) => type(event.target.value)}
    />
  );
}
