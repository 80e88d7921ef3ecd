/* A call's way to its sandbox. */
#pragma once

#include "broker/bridge/link.h"
#include "broker/registry.h"

struct passage {
	struct link *link;
	struct record record;
	/* The workspace as the caller spells it; borrowed. */
	const char *workspace, *workspace_real;
	struct strv protected_paths;
	/* In mirror mode, the call's dealings with the mirror. */
	struct visit *visit;
};

bool record_is_mirrored(const struct record *record);
/* A new stream to the cell with the settings queued on it. A failure shows at its next use. */
struct stream *passage_open(const struct passage *passage);
/* After the visit has ended. */
void passage_clear(struct passage *passage);
