// Usage: client.js SERVER ARG...
// Drives the server with the official client: one step a line on stdin, its outcome on stdout.
import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "tests", version: "1" });
const faults = [];
client.onerror = (error) => faults.push(String(error));
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

async function call({ name, args: toolArguments, cancelAt }) {
  const progress = [];
  const abort = new AbortController();
  const onprogress = (update) => {
    progress.push(update);
    if (cancelAt && update.message.includes(cancelAt)) abort.abort();
  };
  const options = cancelAt === undefined ? {} : { onprogress, signal: abort.signal };
  try {
    const result = await client.callTool({ name, arguments: toolArguments }, undefined, options);
    return { ...result, progress };
  } catch (error) {
    return { thrown: error.message, progress };
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const step = JSON.parse(line);
  const outcome = step.name ? await call(step) : await client.listTools();
  process.stdout.write(`${JSON.stringify({ ...outcome, faults })}\n`);
}
await client.close();
