// The parts of OpenClaw's contract that the plugin uses, and what its own modules share.

/** Parsed JSON that OpenClaw or the broker checks. */
export type Json = Record<string, any>;
export type Env = Record<string, string | undefined>;

export interface PluginApi {
  registrationMode: string;
  rootDir: string;
  pluginConfig?: Json;
  runtime: { state: { resolveStateDir(): string }; config: { current(): Json } };
}

export interface Plugin {
  /** Where the plugin is installed. OpenClaw runs a copy, so import.meta.url does not tell. */
  rootDir: string;
  /** Holds the derived configs. */
  folder: string;
  options: Json;
  currentConfig(): Json;
}

/** What OpenClaw tells a backend at the start of each turn. */
export interface Turn {
  scopeKey: string;
  /** The agent's workspace under access `rw`, and otherwise a private folder. */
  workspaceDir: string;
  agentWorkspaceDir: string;
  skillsWorkspaceDir: string;
  cfg: { workspaceAccess: "none" | "ro" | "rw"; docker: { env?: Env; binds?: string[] } };
}

export interface ManagerRequest {
  entry: { containerName: string; sessionKey: string; image: string };
  config: Json;
}

export interface FileRequest {
  filePath: string;
  cwd?: string;
  signal?: AbortSignal;
}

export interface WriteRequest extends FileRequest {
  data: Buffer | string;
  encoding?: BufferEncoding;
}

/** How to start the CLI for one derived config. */
export interface Profile {
  argv: string[];
  env: Env;
  target: string;
}

/** A sandbox as its commands see it. */
export interface Place {
  workdir: string;
  /** Empty unless access is `ro`. */
  agentDir: string;
  bindTargets: string[];
}
