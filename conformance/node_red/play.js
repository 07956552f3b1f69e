// Plays flows on real Node-RED, under a clock that jumps from timer to timer.
// Usage: node play.js JOBS.json RESULTS.json USER_FOLDER
"use strict";

const fs = require("node:fs");
const http = require("node:http");
const net = require("node:net");

const realTimeout = setTimeout;
const fakeTimers = require("@sinonjs/fake-timers");
const RED = require("node-red");
const { util } = require("@node-red/util");

const [jobsFile, resultsFile, userDir] = process.argv.slice(2);
const NODES = ["junction", "inject", "debug", "catch", "link", "comment", "global-config", "function", "switch", "change",
  "range", "template", "delay", "trigger", "httpin", "httprequest", "JSON", "split"];
const server = http.createServer();
const sockets = new Set();
let clock, shown, started;

/** Bytes as {bytes}, and no request or response objects. */
function plain(value) {
  return JSON.parse(JSON.stringify(value ?? null, function (key, each) {
    if (this === value && (key === "req" || key === "res")) return undefined;
    return Buffer.isBuffer(this[key]) ? { bytes: this[key].toString("hex") } : each;
  }));
}

const { encodeObject } = util;
util.encodeObject = (entry, options) => {
  if (entry.id && !entry.level) shown.push([entry._alias ?? entry.id, (clock.now - started) / 1000, plain(entry.msg)]);
  return encodeObject(entry, options);
};

// A flow may call itself, and nothing else.
const { connect } = net.Socket.prototype;
net.Socket.prototype.connect = function (...given) {
  const { host, port } = given.flat()[0];
  if (host !== "127.0.0.1" || Number(port) !== server.address().port) return this.destroy(new Error("not this server"));
  sockets.add(this.on("close", () => sockets.delete(this)));
  return connect.apply(this, given);
};

async function settle() {
  for (let quiet = 0, seen = -1, waits = 0; quiet < 60; quiet = seen === shown.length ? quiet + 1 : 0) {
    seen = shown.length;
    await new Promise(setImmediate);
    while (sockets.size && waits++ < 200) {
      await new Promise((resume) => realTimeout(resume, 5));
      quiet = 0;
    }
  }
}

async function advance(seconds) {
  let isDue = false;
  setTimeout(() => (isDue = true), Math.round(seconds * 1000));
  do {
    await settle();
    clock.next();
  } while (!isDue);
  await settle();
}

async function deploy(flows) {
  const live = new Promise((resume) => {
    RED.events.once("flows:started", resume);
    realTimeout(resume, 3000); // It never starts a flow with a type that it lacks, which then shows nothing.
  });
  await RED.runtime.flows.setFlows({ flows: { flows }, deploymentType: "full" });
  await live;
}

async function play({ text, start, script }) {
  clock.setSystemTime((started = start * 1000));
  shown = [];
  await deploy(JSON.parse(text.replaceAll("SELF_ADDRESS", `127.0.0.1:${server.address().port}`)));
  for (const [id, seconds] of script) {
    if (id) RED.nodes.getNode(id)?.receive();
    await advance(seconds);
  }
  const result = shown;
  shown = [];
  await deploy([]);
  const variables = require("@node-red/runtime/lib/nodes/context").get("global");
  for (const name of variables.keys()) variables.set(name, undefined);
  return result;
}

async function main() {
  await new Promise((resume) => server.listen(0, "127.0.0.1", resume));
  http.globalAgent = new http.Agent({ keepAlive: false });
  RED.init(server, {
    userDir,
    flowFile: "flows.json",
    credentialSecret: false,
    httpAdminRoot: false,
    httpNodeRoot: "/webhook",
    nodesIncludes: [...fs.globSync(`${__dirname}/node_modules/@node-red/nodes/core/*/*.js`)]
      .map((file) => file.split("/").pop())
      .filter((file) => file === "rbe.js" || NODES.includes(file.replace(/^\d+-|\.js$/g, ""))),
    externalModules: { autoInstall: false, modules: { allowInstall: false }, palette: { allowInstall: false } },
    telemetry: { enabled: false },
    logging: { console: { level: "off" } },
  });
  server.on("request", require("express")().use("/webhook", RED.httpNode));
  const ready = new Promise((resume) => RED.events.once("flows:started", resume));
  await RED.start();
  await ready;
  const toFake = ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "Date", "hrtime"];
  clock = fakeTimers.install({ toFake, shouldClearNativeTimers: true });
  const results = [];
  for (const job of JSON.parse(fs.readFileSync(jobsFile, "utf8"))) results.push(await play(job));
  fs.writeFileSync(resultsFile, JSON.stringify(results));
  process.exit(0);
}

process.on("unhandledRejection", () => {});
main().catch((error) => {
  console.error(error);
  process.exit(1);
});
