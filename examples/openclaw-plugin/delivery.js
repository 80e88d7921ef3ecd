// Brings skills and attachments, which OpenClaw leaves in local folders, to the sandbox.
// The receipts lie in the sandbox's home, so a new sandbox gets everything again.
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import fs from "node:fs/promises";
import path from "node:path";
import { promisify } from "node:util";
import { digestOf, MEDIA, SKILLS_COPY } from "./profile.js";

/** @import { Sandbox } from "./sandbox.js" */
/** @import { Turn } from "./types.js" */

const MAX_ARCHIVE_BYTES = 256 * 1024 * 1024;
/** Shell text that prints the receipts: for skills only the last, for attachments all. */
export const PRINT_RECEIPTS = 'cat "$HOME"/.openclaw-receipts/* 2>/dev/null';
const RECEIPTS = 'mkdir -p "$HOME/.openclaw-receipts" && cd "$HOME/.openclaw-receipts"';
const PUT_SKILLS = `mkdir -p "$1" && cd "$1" && { chmod -R u+w skills; rm -rf skills; } 2>/dev/null
tar -xof - -C "$SANDBOX_WORKSPACE/$1" && ${RECEIPTS} && echo "$2" >skills`;
const PUT_MEDIA = `mkdir -p "$1" && tar -xof - -C "$1" && ${RECEIPTS} && echo "$2" >>media`;

/**
 * The regular files below a folder, relative to it.
 * @param {string} folder
 */
async function filesIn(folder) {
  const entries = await fs
    .readdir(folder, { recursive: true, withFileTypes: true })
    .catch((error) => {
      if (error.code === "ENOENT" || error.code === "ENOTDIR") return [];
      throw error;
    });
  return entries
    .filter((entry) => entry.isFile())
    .map((entry) => path.relative(folder, path.join(entry.parentPath, entry.name)))
    .sort();
}

export class Delivery {
  #sandbox;
  #turn;
  #receipts;
  #queue = Promise.resolve();

  /**
   * @param {Sandbox} sandbox
   * @param {Turn} turn
   * @param {string[]} receipts
   */
  constructor(sandbox, turn, receipts) {
    this.#sandbox = sandbox;
    this.#turn = turn;
    this.#receipts = new Set(receipts);
  }

  /** @param {{script: string, from: string, name: string, to: string, receipt: string}} parcel */
  async #send({ script, from, name, to, receipt }) {
    if (this.#receipts.has(receipt)) return;
    const { stdout } = await promisify(execFile)("tar", ["-cf", "-", "-C", from, `./${name}`], {
      encoding: "buffer",
      maxBuffer: MAX_ARCHIVE_BYTES,
    }).catch((error) => {
      if (error.code !== "ERR_CHILD_PROCESS_STDIO_MAXBUFFER") throw error;
      const size = `${MAX_ARCHIVE_BYTES / 1024 / 1024} MiB`;
      throw new RangeError(`${path.join(from, name)} is over ${size}. Move large files out of it.`);
    });
    const words = ["exec", "--", "/bin/sh", "-c", script, "sh", to, receipt];
    await this.#sandbox.run(words, { stdin: stdout }).catch((error) => {
      throw new Error(`cannot send ${to}/${name} to the sandbox: ${error.message}`);
    });
    this.#receipts.add(receipt);
  }

  /** OpenClaw copies the skills afresh, so only their content tells whether they have changed. */
  async sendSkills() {
    const from = this.#turn.skillsWorkspaceDir;
    const folder = path.join(from, "skills");
    if (!(await fs.stat(folder).catch(() => null))) return;
    const hash = createHash("sha256");
    for (const name of await filesIn(folder)) {
      const content = await fs.readFile(path.join(folder, name));
      hash.update(`${name}\0${content.length}\0`).update(content);
    }
    const to = this.#turn.cfg.workspaceAccess === "rw" ? SKILLS_COPY : ".";
    await this.#send({ script: PUT_SKILLS, from, name: "skills", to, receipt: hash.digest("hex") });
  }

  /** Sends each attachment once, so that what the sandbox does to it lasts. */
  sendMedia() {
    const from = path.join(this.#turn.workspaceDir, MEDIA);
    const sendNew = async () => {
      for (const name of await filesIn(from)) {
        if (!/^openclaw-staged-[^/]+\/input-/.test(name)) continue;
        await this.#send({ script: PUT_MEDIA, from, name, to: MEDIA, receipt: digestOf(name) });
      }
    };
    this.#queue = this.#queue.then(sendNew, sendNew);
    return this.#queue;
  }
}
