/* The jail for hosts without bubblewrap. */
#pragma once

#include "backends/isolation.h"

struct landlock_plan {
	/* Real absolute paths of folders or files. What commands need of /dev and /proc is added.
	 */
	struct strv read_only, read_write;
	/* Left out even where they lie below a read-only path. */
	struct strv hidden;
	enum jail_network network;
	uint16_t proxy_port;
};

/* Whether this kernel has both Landlock and seccomp filters. */
bool landlock_available(void);
/* Appends, as sentences, what this kernel's Landlock cannot do that the newest can. */
void landlock_describe_gaps(struct buf *out, enum jail_network network);
/* Confines the calling process, which has one thread, and all that it starts. */
int landlock_enter(const struct landlock_plan *plan, struct err *err);
