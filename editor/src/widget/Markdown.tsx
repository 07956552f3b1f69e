/** @jsxImportSource preact */
import { Lexer, type MarkedToken, type Token, type Tokens } from "marked";
import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";

const NAMED: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0" };

/** It builds elements and never HTML, so nothing in the text can run. An image becomes a link. */
export function Markdown({ text }: { text: string }) {
  const content = useMemo(() => {
    try {
      return all(Lexer.lex(text, { gfm: true, breaks: true }));
    } catch {
      return <p class="plain">{text}</p>; // It is nested too deeply.
    }
  }, [text]);
  return <div class="markdown">{content}</div>;
}

/** Any other address is shown as its text alone. */
export function Link({ to, children }: { to: string; children: ComponentChildren }) {
  if (!/^(https?:\/\/|mailto:|tel:)/i.test(to)) return <>{children}</>;
  return (
    <a href={to} title={to} target="_blank" rel="noopener noreferrer">
      {children}
    </a>
  );
}

const all = (tokens: Token[], isInLink = false): ComponentChildren =>
  tokens.map((token) => one(token as MarkedToken, isInLink));

/** The lexer leaves character references such as &amp; for an HTML parser, and there is none here. */
const decoded = (text: string) =>
  text.replace(
    /&(#\d{1,6}|#x[\da-fA-F]{1,5}|amp|lt|gt|quot|apos|nbsp);/g,
    (_, name: string) => NAMED[name] ?? String.fromCodePoint(Number(name.replace("#", "0"))),
  );

function one(token: MarkedToken, isInLink: boolean): ComponentChildren {
  const inner = (tokens: Token[]) => all(tokens, isInLink);
  switch (token.type) {
    case "paragraph":
      return <p dir="auto">{inner(token.tokens)}</p>;
    case "heading":
      return (
        <p dir="auto" class="heading">
          {inner(token.tokens)}
        </p>
      );
    case "blockquote":
      return <blockquote>{inner(token.tokens)}</blockquote>;
    case "list": {
      const List = token.ordered ? "ol" : "ul";
      return (
        <List dir="auto" start={token.start || undefined}>
          {inner(token.items)}
        </List>
      );
    }
    case "list_item":
      return <li>{inner(token.tokens)}</li>;
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "code":
      return (
        <pre dir="ltr">
          <code>{token.text}</code>
        </pre>
      );
    case "table":
      return <Table table={token} />;
    case "hr":
      return <hr />;
    case "br":
      return <br />;
    case "strong":
      return <strong>{inner(token.tokens)}</strong>;
    case "em":
      return <em>{inner(token.tokens)}</em>;
    case "del":
      return <del>{inner(token.tokens)}</del>;
    case "codespan":
      return <code>{token.text}</code>;
    case "link":
      return <Link to={decoded(token.href)}>{all(token.tokens, true)}</Link>;
    case "image":
      return isInLink ? token.text : <Link to={decoded(token.href)}>{token.text || token.href}</Link>;
    case "html":
      // Models write <br> in tables, which have no other line break.
      if (/^<br ?\/?>$/i.test(token.text)) return <br />;
      return token.block ? <p class="plain">{token.text.trim()}</p> : token.text;
    case "text":
      return token.tokens ? inner(token.tokens) : decoded(token.text);
    case "escape":
      return token.text;
    default:
      return null;
  }
}

function Table({ table }: { table: Tokens.Table }) {
  const row = (cells: Tokens.TableCell[], Cell: "th" | "td") => (
    <tr>
      {cells.map((cell, index) => (
        <Cell key={index} class={cell.align ?? undefined}>
          {all(cell.tokens)}
        </Cell>
      ))}
    </tr>
  );
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard must be able to scroll it.
    <div class="table" tabIndex={0}>
      <table dir="auto">
        <thead>{row(table.header, "th")}</thead>
        <tbody>{table.rows.map((cells) => row(cells, "td"))}</tbody>
      </table>
    </div>
  );
}
