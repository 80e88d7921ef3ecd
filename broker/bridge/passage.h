/* A call's way to its sandbox. */
#pragma once

#include "broker/bridge/link.h"
#include "broker/registry.h"

struct passage {
	struct link *link;
	struct record record;
	/* The workspace as the caller spells it; borrowed. */
	const char *workspace, *workspace_real;
	/* As in struct cell_settings. The last three are borrowed. */
	struct strv protected_paths;
	struct buf jail;
	const char *git_key, *setup_command;
	struct strv env;
	/* How long the cell stays awake after a call, if nothing runs in it. */
	int64_t idle_ms;
	bool heard_status;
	/* Marks the sandbox as in use; may be NULL. */
	struct gate *occupancy;
	/*
	 * In mirror mode, and for `diff`, `pull` and `push`: the call's dealings with the mirror.
	 */
	struct visit *visit;
};

bool record_is_mirrored(const struct record *record);
/* A new stream to the cell with the settings queued on it. A failure shows at its next use. */
struct stream *passage_open(const struct passage *passage);
/* The same for a request that has no part in a mirror's turns. */
struct stream *passage_open_without_turn(const struct passage *passage);
/* After the visit has ended. */
void passage_clear(struct passage *passage);
