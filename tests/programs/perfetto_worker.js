// Runs Perfetto's trace processor, which is built as a web worker, on the requests in stdin.
// Usage: node perfetto_worker.js FOLDER_OF_THE_PERFETTO_UI <requests >replies
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const read = (name) => fs.readFileSync(path.join(process.argv[2], name));

class XMLHttpRequest {
  open(method, name) {
    this.response = read(name);
  }
  send() {}
}

const worker = {
  XMLHttpRequest,
  WorkerGlobalScope: class {},
  location: { href: "" },
  console: new console.Console(process.stderr),
  crypto: require("crypto").webcrypto,
  performance,
  TextDecoder,
  Uint8Array,
};
worker.self = worker;
vm.runInNewContext(read("engine_bundle.js").toString(), worker);

const port = { postMessage: (reply) => process.stdout.write(reply) };
worker.onmessage({ data: port });
setImmediate(() => port.onmessage({ data: fs.readFileSync(0) }));
