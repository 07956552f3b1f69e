// Headers that an earlier request brought back are passed on only if they have been changed.
const {_received, ...given} = msg.headers ?? {};
const kept = _received === JSON.stringify(given) ? [] : Object.entries(given);
const headers = Object.fromEntries(kept.map(([name, value]) => [name.toLowerCase(), value]));
