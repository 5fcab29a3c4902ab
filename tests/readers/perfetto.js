// Queries a trace with Perfetto's trace processor, in the WebAssembly build that its web UI runs.
// Usage: node perfetto.js UI_FOLDER TRACE QUERY...
// Prints a JSON list with the rows of each query. Integers are strings, since they may not fit a double.
"use strict";
const fs = require("fs");
const path = require("path");
const vm = require("vm");

// Field numbers and enumerators of Perfetto's trace_processor.proto.
const METHOD = { append: 1, finalize: 2, query: 3 };
const RPC = { sequence: 1, method: 2, data: 101, query: 103, appended: 201, result: 203, finalized: 212 };
const RESULT = { columns: 1, error: 2, batches: 3 };
const BATCH = { kinds: 1, integers: 2, strings: 5 };
const CELL = { null: 1, integer: 2, string: 4 };

function varint(number) {
  return number < 128 ? [number] : [128 | number % 128, ...varint(Math.floor(number / 128))];
}

function field(number, value) {
  if (typeof value === "number") return Buffer.from([...varint(number * 8), ...varint(value)]);
  return Buffer.concat([Buffer.from([...varint(number * 8 + 2), ...varint(value.length)]), value]);
}

class Cursor {
  constructor(bytes) {
    this.rest = bytes;
  }

  take(length) {
    const taken = this.rest.subarray(0, length);
    this.rest = this.rest.subarray(length);
    return taken;
  }

  varint() {
    const digits = this.take(this.rest.findIndex((byte) => byte < 128) + 1);
    return digits.reduceRight((sum, byte) => (sum << 7n) | BigInt(byte & 127), 0n);
  }
}

// The values of one field of a message. Replies have only varints and delimited fields.
function values(message, number) {
  const found = [];
  for (const cursor = new Cursor(message); cursor.rest.length > 0; ) {
    const key = Number(cursor.varint());
    const value = key % 8 === 0 ? cursor.varint() : cursor.take(Number(cursor.varint()));
    if (key >> 3 === number) found.push(value);
  }
  return found;
}

// Runs the UI's worker, and returns a function that calls a method of it and returns one field of the replies.
async function startEngine(folder) {
  const read = (url) => fs.readFileSync(path.join(folder, path.basename(url)));
  const worker = {
    console: { ...console, log() {} },
    crypto: require("crypto").webcrypto,
    location: { href: "file:///" },
    WorkerGlobalScope: class {},
    XMLHttpRequest: class {
      open(_, url) {
        this.response = read(url);
      }
      send() {}
    },
    ...{ TextDecoder, TextEncoder, URL, Uint8Array, performance, setTimeout, clearTimeout },
  };
  worker.self = worker;
  vm.runInNewContext(read("engine_bundle.js").toString(), worker);
  const replies = [];
  const port = { postMessage: (bytes) => replies.push(Buffer.from(bytes)) };
  worker.onmessage({ data: port });
  await new Promise((resolve) => setTimeout(resolve));
  let sequence = 0;
  return (method, replyField, ...fields) => {
    const request = Buffer.concat([field(RPC.sequence, ++sequence), field(RPC.method, method), ...fields]);
    port.onmessage({ data: field(1, request) });
    return values(Buffer.concat(replies.splice(0)), 1).flatMap((reply) => values(reply, replyField));
  };
}

function throwErrors(replies, errorField) {
  const error = replies.flatMap((reply) => values(reply, errorField)).join("");
  if (error) throw new Error(error);
}

function cells(batch) {
  const [kinds, integers, strings] = Object.values(BATCH).map((number) => Buffer.concat(values(batch, number)));
  const [nextInteger, nextString] = [new Cursor(integers), strings.toString().split("\0").values()];
  return [...kinds].map((kind) => {
    if (kind === CELL.integer) return BigInt.asIntN(64, nextInteger.varint()).toString();
    if (kind === CELL.string) return nextString.next().value;
    if (kind === CELL.null) return null;
    throw new Error("only integers and strings are read");
  });
}

async function main(folder, trace, ...queries) {
  const call = await startEngine(folder);
  const bytes = fs.readFileSync(trace);
  for (let start = 0; start < bytes.length; start += 1 << 20) {
    throwErrors(call(METHOD.append, RPC.appended, field(RPC.data, bytes.subarray(start, start + (1 << 20)))), 2);
  }
  throwErrors(call(METHOD.finalize, RPC.finalized), 1);
  const tables = queries.map((query) => {
    const results = call(METHOD.query, RPC.result, field(RPC.query, field(1, Buffer.from(query))));
    throwErrors(results, RESULT.error);
    const width = values(results[0], RESULT.columns).length;
    const all = results.flatMap((result) => values(result, RESULT.batches)).flatMap(cells);
    return Array.from({ length: all.length / width }, (_, row) => all.slice(row * width, (row + 1) * width));
  });
  console.log(JSON.stringify(tables));
}

main(...process.argv.slice(2));
