// QuickJS's `localeCompare` goes by code point, which puts "Zoe" before "adam" and "Émile" last. This one follows
// Unicode's default order for Latin text: first by letters, then by accents, and then lower case before upper.
String.prototype.localeCompare = (() => {
  const SIGNS = "\t\n\v\f\r _-–—,;:!¡?¿.'‘’\"“”«»()[]{}§@*/\\&#%`´^°©®+±÷×<=>|~¢$£¥€";
  const ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304\u0335";
  const SPELLED = { ß: "s\u036fs", æ: "a\u036fe", œ: "o\u036fe", ø: "o\u0338", đ: "d\u0335", ł: "l\u0335" };
  const USE_THE_DEFAULT_ORDER = /^(en|de|fr(?!-CA)|it|nl|pt|id|ga)(-[a-z]{2})?$/i;
  const LEVELS = { base: ["letters"], accent: ["letters", "accents"], case: ["letters", "cases"] };

  function keysOf(text, { numeric, ignorePunctuation }) {
    const keys = { letters: [], accents: [], cases: [] };
    const spell = (letter) => {
      const lower = SPELLED[letter.toLowerCase()];
      return lower === undefined ? letter : letter in SPELLED ? lower : lower.toUpperCase();
    };
    const plain = text.normalize("NFKD").replace(/[^\0-~]/gu, spell);
    for (const piece of plain.match(numeric ? /\d+|./gsu : /./gsu) ?? []) {
      if (ignorePunctuation && /[\p{P}\s]/u.test(piece)) continue;
      const lower = piece.toLowerCase(), code = lower.codePointAt(0);
      if (code >= 0x300 && code < 0x370) {
        keys.accents.push(ACCENTS.indexOf(piece) + 1 || code);
        continue;
      }
      if (/\d/.test(piece)) keys.letters.push(2, Number(piece));
      else if (/[\p{L}\p{N}\p{M}]/u.test(piece)) keys.letters.push(3, code);
      else keys.letters.push(1, SIGNS.indexOf(piece) + 1 || code);
      keys.accents.push(0);
      keys.cases.push(Number(piece !== lower));
    }
    return keys;
  }

  return function localeCompare(other, locales, options = {}) {
    const [locale = "en"] = [locales].flat();
    if (!USE_THE_DEFAULT_ORDER.test(locale)) {
      throw new Error(`localeCompare needs Intl for the locale "${locale}", and scripts have no Intl`);
    }
    const ours = keysOf(String(this), options), theirs = keysOf(String(other), options);
    for (const level of LEVELS[options.sensitivity] ?? ["letters", "accents", "cases"]) {
      const a = ours[level], b = theirs[level], at = a.findIndex((weight, index) => weight !== b[index]);
      const difference = at < 0 || at >= b.length ? a.length - b.length : a[at] - b[at];
      if (difference) return Math.sign(difference) * (level === "cases" && options.caseFirst === "upper" ? -1 : 1);
    }
    return 0;
  };
})();
