/*
 * What the daemon and the programs on a host say to each other.
 * Fields are listed in order, in the terms of base/wire.h. ">" is to the host, "<" from it.
 * Either side may send MSG_ERROR at any point, and the host MSG_NOTICE.
 */
#pragma once

#include "base/frame.h"
#include "base/stream.h"

#define PROTOCOL_VERSION 1

/*
 * < FRAME_HELLO: u32 version. The worker's first frame, and a service's first to the worker.
 * > FRAME_CONNECT: u8 service, str root, str owner (both "" for the steward).
 * < FRAME_DISCONNECT: err. From the daemon it has no payload.
 */
enum service {
	SERVICE_STEWARD, /* makes and removes roots; lives as long as the link */
	SERVICE_CELL,	 /* runs the tools of one sandbox; outlives the link */
};

void hello_put(struct buf *out);
int hello_check(const struct frame *frame, const char *peer, struct err *err);

/* Where tools see the workspace, and under `ro` the agent's. */
#define VISIBLE_WORKSPACE "/workspace"
#define VISIBLE_AGENT "/agent"

/* The folders of a root. */
#define ROOT_WORKSPACE "workspace"
#define ROOT_AGENT "agent"
#define ROOT_HOME "home"
#define ROOT_TMP "tmp"
#define ROOT_STATE "state"

enum message_type {
	/*
	 * Requests to the steward, each a stream's first message.
	 *
	 * > OP_CREATE: str base ("~/" allowed), str name, str owner, str seed folder
	 *   (ROOT_WORKSPACE, ROOT_AGENT or "" for no seed).
	 * < MSG_DONE: str root, u8 existed. Or, if a seed is needed, first:
	 * < MSG_READY, > the seed (sync/seed.h).
	 */
	OP_CREATE = MSG_FIRST_FREE,
	/* > str root, str owner. < MSG_DONE: u8 existed. Ends the root's cell first. */
	OP_DESTROY,
	/* > str root, str owner. < MSG_DONE: u8 was running. Ends the cell and its processes. */
	OP_STOP,
	/* > str root, str owner. < MSG_DONE: u8 exists, u8 cell is running. */
	OP_INSPECT,
	MSG_READY,

	/* A stream to a cell starts with MSG_SETTINGS (struct cell_settings), then one request. */
	MSG_SETTINGS = 24,
	/*
	 * > OP_EXEC: strv argv, strv env, str workdir, u64 timeout_ms (0: none), u8 has stdin.
	 * > MSG_DATA... MSG_END if it has stdin.
	 * < MSG_STDOUT and MSG_STDERR..., then MSG_DONE: struct exec_outcome.
	 */
	OP_EXEC,
	MSG_STDOUT,
	MSG_STDERR,
	/*
	 * > OP_READ: str path, u64 lines to skip, u64 bytes to skip after them, u64 most lines,
	 *   u64 most bytes (UINT64_MAX for no limit).
	 * < MSG_DATA... MSG_END, then MSG_DONE: u64 file size, u64 offset of the first byte sent,
	 *   u8 more follows.
	 */
	OP_READ,
	/*
	 * > OP_LIST: str path, u32 most entries.
	 * < MSG_ENTRY... MSG_END (sorted by name), then MSG_DONE: u64 entries in the folder.
	 * MSG_ENTRY: str name, u32 st_mode, u64 size, u64 mtime_ms, str link target.
	 */
	OP_LIST,
	MSG_ENTRY,
	/*
	 * Reads whole files in order to change them; a read-only path is an error.
	 * > OP_LOAD: strv paths, u64 most bytes in all.
	 * < for each path MSG_FILE: str resolved path, u8 exists, u32 permission bits, u8 the path
	 *   itself is a symlink; then, if it exists, MSG_DATA... MSG_END. At the end MSG_DONE.
	 */
	OP_LOAD,
	MSG_FILE,
	/*
	 * Changes files, all or none.
	 * > OP_COMMIT, then MSG_CHANGE..., then MSG_END. < MSG_DONE: u32 files created.
	 * MSG_CHANGE: str path, u8 change_action, u8 change_guard, 32 bytes SHA-256 (zeros unless
	 *   GUARD_DIGEST), u32 permission bits for a new file (0: the default); for CHANGE_WRITE
	 *   then MSG_DATA... MSG_END. A guard that does not hold gives ERR_CONFLICT.
	 */
	OP_COMMIT,
	MSG_CHANGE,
};

enum change_action {
	CHANGE_WRITE,  /* through symlinks; makes missing parents; keeps an existing mode */
	CHANGE_REMOVE, /* a file, or a symlink itself */
};

enum change_guard { GUARD_NONE, GUARD_ABSENT, GUARD_DIGEST };

/* Sent with every request, so that a cell needs no config of its own. Strings are borrowed. */
struct cell_settings {
	/* Folders used in place, or "" for the root's own. */
	const char *workspace_dir, *agent_dir;
	/* The workspace's paths on the gateway, as configured and real: tools accept them too. */
	const char *gateway_workspace, *gateway_workspace_real;
	/* The agent's workspace is at /agent, and the file tools change nothing. */
	bool read_only;
};

void cell_settings_put(struct buf *out, const struct cell_settings *settings);
void cell_settings_get(struct cell_settings *settings, struct wire *wire);

enum exec_ending { EXEC_EXITED, EXEC_TIMED_OUT, EXEC_CANCELLED };

struct exec_outcome {
	enum exec_ending ending;
	uint8_t exit_code; /* 0 after a signal */
	uint8_t signal;
};

void exec_outcome_put(struct buf *out, const struct exec_outcome *outcome);
void exec_outcome_get(struct exec_outcome *outcome, struct wire *wire);
