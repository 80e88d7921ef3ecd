// A stand-in for OpenClaw, which starts in a moment. It reads [name, argument] lines, calls that
// member of the backend, its manager, its handle or its bridge, and prints each outcome.
import { spawnSync } from "node:child_process";
import { createInterface } from "node:readline";

const [rootDir, folder] = process.argv.slice(2);
const { createBackend } = await import(`${rootDir}/backend.js`);
/** @type {Record<string, (argument: any) => unknown>} */
const members = {
  load({ options, config }) {
    const backend = createBackend({ rootDir, folder, options, currentConfig: () => config });
    Object.assign(members, backend, backend.manager);
  },
  async turn(turn) {
    const handle = /** @type {any} */ (await members.factory(turn));
    Object.assign(members, handle, handle.createFsBridge());
    return handle;
  },
  async exec(request) {
    const { argv, env } = /** @type {any} */ (await members.buildExecSpec(request));
    const { stdout, stderr, status } = spawnSync(argv[0], argv.slice(1), { env, encoding: "utf8" });
    return { stdout, stderr, status, argv, env };
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, argument] = JSON.parse(line);
  try {
    const result = await members[name](argument);
    console.log(JSON.stringify({ result: Buffer.isBuffer(result) ? result.toString() : result }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
