// JSON-RPC over `sandbox serve --stdio`. A connection that has ended starts again with the next
// call. Calls that were in flight fail, and are not repeated, since they may have taken effect.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { digestOf } from "./profile.js";

/** @import { Socket } from "node:net" */
/** @import { Json, Profile } from "./types.js" */

const IDLE_MS = 60_000;
const STDERR_CHARS = 4096;
/** @type {Record<string, string>} OpenClaw's tools look at these codes. */
const CODES = { not_found: "ENOENT", exists: "EEXIST", denied: "EACCES" };

/** @type {Map<string, Connection>} */
const connections = new Map();

/** @param {Json} error */
function errorFrom({ message, data }) {
  const text = [message, data?.hint].filter(Boolean).join(". ");
  return Object.assign(new Error(text), { code: CODES[data?.kind] });
}

/**
 * @param {string} command
 * @param {Error} cause
 */
export const startError = (command, cause) =>
  new Error(
    `cannot run ${command}: ${cause.message}. ` +
      "Set plugins.entries.sandbox-broker.config.command to the sandbox program.",
  );

class Connection {
  /** @type {Map<number, {resolve(result: Json): void, reject(error: Error): void}>} */
  #pending = new Map();
  #lastId = 0;
  #stderr = "";
  #child;
  #idle;
  open = true;

  /**
   * @param {Profile} profile
   * @param {() => void} forget
   */
  constructor({ argv: [command, ...flags], env }, forget) {
    const child = spawn(command, [...flags, "serve", "--stdio"], { env, cwd: "/" });
    this.#child = child;
    this.#idle = setTimeout(() => this.#pending.size || this.#end(), IDLE_MS).unref();
    createInterface({ input: child.stdout }).on("line", (line) => this.#receive(line));
    child.stderr.on("data", (text) => (this.#stderr = (this.#stderr + text).slice(-STDERR_CHARS)));
    child.stdin.on("error", () => this.#end());
    child.on("error", (error) => this.#fail(startError(command, error)));
    child.on("exit", () => this.#end());
    child.on("close", () => {
      forget();
      this.#fail(new Error(`the broker's connection ended during the call. ${this.#stderr}`));
    });
  }

  #end() {
    this.open = false;
    clearTimeout(this.#idle);
    this.#child.stdin.end();
  }

  /** @param {Error} error */
  #fail(error) {
    this.#end();
    for (const { reject } of this.#pending.values()) reject(error);
    this.#pending.clear();
  }

  /** Only a call in flight keeps OpenClaw's process alive. */
  #updateHold() {
    const { stdin, stdout, stderr } = this.#child;
    for (const handle of [this.#child, .../** @type {Socket[]} */ ([stdin, stdout, stderr])]) {
      if (this.#pending.size) handle.ref();
      else handle.unref();
    }
    if (this.open) this.#idle.refresh();
  }

  /** @param {string} line */
  #receive(line) {
    let answer;
    try {
      answer = JSON.parse(line);
    } catch {
      return this.#fail(new Error("the broker's answer was cut short or is not JSON"));
    }
    const waiter = this.#pending.get(answer.id);
    this.#pending.delete(answer.id);
    this.#updateHold();
    if (answer.error) waiter?.reject(errorFrom(answer.error));
    else waiter?.resolve(answer.result);
  }

  /**
   * @param {string} method
   * @param {Json} params
   */
  #send(method, params) {
    const id = ++this.#lastId;
    this.#child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id, method, params })}\n`);
    return id;
  }

  /**
   * @param {string} method
   * @param {Json} params
   * @param {AbortSignal} [signal]
   * @returns {Promise<Json>}
   */
  call(method, params, signal) {
    const id = this.#send(method, params);
    const cancel = () => this.#send("cancel", { id });
    signal?.addEventListener("abort", cancel);
    const answer = new Promise((resolve, reject) => this.#pending.set(id, { resolve, reject }));
    this.#updateHold();
    return answer.finally(() => signal?.removeEventListener("abort", cancel));
  }
}

/**
 * Returns the function that makes API calls for a profile. Equal profiles share a connection.
 * @param {Profile} profile
 * @returns {(method: string, params: Json, signal?: AbortSignal) => Promise<Json>}
 */
export function connect(profile) {
  const key = digestOf(profile);
  const forget = () => connections.get(key)?.open || connections.delete(key);
  return async (method, params, signal) => {
    signal?.throwIfAborted();
    let connection = connections.get(key);
    if (!connection?.open) connections.set(key, (connection = new Connection(profile, forget)));
    return connection.call(method, params, signal);
  };
}
