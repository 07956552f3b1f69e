// `node`, `env`, `console`, timers and the clock. A script runs in invocations: one for each message and one
// for each timer. An invocation changes nothing outside the sandbox. It returns the changes that it asks for.
"use strict";

const __invocations = (() => {
  const { encode, encodeMessage, decode, parse } = __values;
  const MAX_DRAWS = 1000;
  const MAX_LOGS = 100;
  const callbacks = new Map();
  let current, settings, scripts, lastTimer;

  /** Records a time, random number or timer id, so that a replay of this invocation gets the same one. */
  function draw(fresh) {
    const value = current.replayed?.draws.shift() ?? fresh;
    if (current.draws.length < MAX_DRAWS) current.draws.push(value);
    return value;
  }

  const { random } = Math;
  const realNow = Date.now;
  const now = () => draw(realNow() + current.clockOffset);
  Math.random = () => draw(random());
  Date.now = now;
  globalThis.Date = Date.prototype.constructor = new Proxy(Date, {
    construct: (Real, given, Subclass) => Reflect.construct(Real, given.length ? given : [now()], Subclass),
    apply: () => String(new Date()),
  });

  function fault(error, more) {
    const [, part, line] = /\b(code|initialize):(\d+)/.exec(error?.stack ?? new Error().stack) ?? [];
    return { message: util.inspect(error), part, line: Number(line), ...more };
  }
  const thrown = (error) => {
    current.isOutOfMemory ||= error === null || (error instanceof InternalError && error.message === "out of memory");
    current.faults.push(encode(fault(error)));
  };

  function send(messages) {
    (Array.isArray(messages) ? messages : [messages]).forEach((forOutput, output) => {
      for (const message of Array.isArray(forOutput) ? forOutput : [forOutput]) {
        if (message != null && output < settings.outputs) current.sends.push(encodeMessage([output, message]));
      }
    });
  }
  const logger = (level) => (value) => {
    if (current.logs.length < MAX_LOGS) current.logs.push([level, util.inspect(value).slice(0, 2000)]);
  };
  const report = (error, msg) => current.faults.push(encodeMessage(fault(error, { input: msg })));

  const node = {
    send,
    done: (error) => void (error && report(error)),
    error: (error, msg) => void (msg && typeof msg === "object" ? report(error, msg) : logger("error")(error)),
    warn: logger("warning"),
    log: logger("info"),
    debug: logger("debug"),
    trace: logger("debug"),
    status: (status) => void (current.status = typeof status === "object" ? status : { text: String(status) }),
    on(event) {
      if (event !== "close") throw new Error(`A script cannot listen for "${event}"`);
    },
  };
  const print = (write) => (...values) => write(util.format(...values));

  const schedule = (repeats) => (callback, delay, ...given) => {
    if (typeof callback !== "function") throw new TypeError("A timer needs a function to call");
    const id = draw(++lastTimer);
    current.timers.set(id, { run: () => callback(...given), seconds: (delay >= 1 ? Number(delay) : 1) / 1000, repeats });
    return id;
  };
  const clear = (id) => void (typeof id === "number" && !current.timers.delete(id) && current.cleared.push(id));

  Object.assign(globalThis, {
    node,
    env: { get: (name) => (Object.hasOwn(settings.env, name) ? settings.env[name] : undefined) },
    console: { log: print(node.log), info: print(node.log), debug: print(node.debug), warn: print(node.warn) },
    setTimeout: schedule(false),
    setInterval: schedule(true),
    clearTimeout: clear,
    clearInterval: clear,
  });
  console.error = print(logger("error"));

  return {
    /** Sends a request to Python. It resolves within the same invocation. */
    ask: (request) => new Promise((resolve) => current.requests.push({ json: encode(request), resolve })),
    env: () => settings.env,

    configure(json, code, initialize) {
      settings = decode(json);
      scripts = { code, initialize };
      lastTimer = realNow() * 1000;
      Object.assign(node, { id: settings.id, name: settings.name, outputCount: settings.outputs });
      for (const name of settings.withheld) {
        Object.defineProperty(globalThis, name, {
          get() {
            throw new Error(`To use "${name}", a script must name it plainly, as in flow.get("x")`);
          },
        });
      }
    },

    begin(header, message) {
      const [start, time, forgotten, replayed] = parse(header);
      current = { replayed, isTimer: typeof start === "number", clockOffset: time - realNow(), timers: new Map() };
      for (const list of ["sends", "faults", "logs", "cleared", "draws", "requests"]) current[list] = [];
      forgotten.forEach((id) => callbacks.delete(id));
      __variables.begin(replayed?.reads);
      if (start === "code") {
        const [msg, customer] = decode(message);
        scripts.code(customer).call(globalThis, msg).then(send).catch(thrown);
      } else if (start === "initialize") scripts.initialize()().catch(thrown).then(() => (current.isReady = true));
      else (async () => callbacks.get(start)())().catch(thrown);
    },

    answer: (json) => current.requests.shift().resolve(decode(json)),

    /** The next request for Python, or else the result of the invocation. */
    finish(withReads) {
      if (current.requests.length) return current.requests[0].json;
      const { logs, status, cleared, isReady, isOutOfMemory } = current;
      const timers = [];
      for (const [id, { run, seconds, repeats }] of current.timers) {
        callbacks.set(id, run);
        timers.push([id, seconds, repeats]);
      }
      const notes = withReads || timers.length || current.isTimer ? { ...__variables.reads(), draws: current.draws } : {};
      const rest = encode({ timers, cleared, logs, status, notes, isReady, isOutOfMemory });
      return `{"sends":[${current.sends}],"faults":[${current.faults}],"writes":[${__variables.writes()}],${rest.slice(1)}`;
    },
  };
})();
