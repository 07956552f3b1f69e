import { type CSSVariablesResolver, createTheme } from "@mantine/core";

export const NONCE = document.querySelector<HTMLMetaElement>("meta[property=csp-nonce]")?.nonce ?? "";

const small = { defaultProps: { size: "xs" } };
const field = { defaultProps: { size: "xs", inputWrapperOrder: ["label", "input", "error", "description"] } };

export const theme = createTheme({
  fontFamily: "'Inter Variable', system-ui, sans-serif",
  fontFamilyMonospace: "'JetBrains Mono Variable', ui-monospace, monospace",
  fontSizes: { xs: "13px", sm: "13px", md: "14px", lg: "16px" },
  defaultRadius: 6,
  cursorType: "pointer",
  respectReducedMotion: true,
  primaryColor: "water",
  primaryShade: 7,
  // biome-ignore format: a scale reads best on one line
  colors: {
    water: ["#e6f7f8", "#cdeef0", "#a1dfe4", "#6fccd5", "#46bac6", "#22a3b1", "#128b98", "#0b7580", "#0a616b", "#094e56"],
    dark: ["#e3e7ea", "#c0c7cd", "#9aa4ad", "#77828c", "#363e46", "#2a3138", "#20262c", "#191e23", "#14181c", "#0f1215"],
  },
  components: {
    Button: small,
    Checkbox: small,
    SegmentedControl: small,
    Switch: { defaultProps: { size: "xs", withThumbIndicator: false } },
    Autocomplete: field,
    InputWrapper: field,
    PasswordInput: field,
    Select: field,
    TagsInput: field,
    TextInput: field,
    Textarea: field,
    Tooltip: { defaultProps: { openDelay: 400, fz: 12 } },
    Menu: { defaultProps: { shadow: "md", withInitialFocusPlaceholder: false } },
    Notification: { defaultProps: { withBorder: true, closeButtonProps: { "aria-label": "Dismiss" } } },
    Modal: {
      defaultProps: {
        radius: 10,
        padding: "lg",
        closeButtonProps: { "aria-label": "Close" },
        overlayProps: { backgroundOpacity: 0.45 },
      },
    },
  },
});

const shared = {
  "--mantine-color-text": "var(--text)",
  "--mantine-color-dimmed": "var(--muted)",
  "--mantine-color-placeholder": "var(--faint)",
  "--mantine-color-error": "var(--bad)",
  "--mantine-color-anchor": "var(--accent)",
  "--mantine-color-default-border": "var(--line-strong)",
};

export const variables: CSSVariablesResolver = () => ({ variables: {}, light: shared, dark: shared });
