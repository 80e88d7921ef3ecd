/*
 * An engine mounts by path and follows symlinks whenever it starts a container. A sandbox that
 * shares the workspace may put one in a source's way, even for that moment alone.
 */
#pragma once

#include "backends/container/plan.h"

struct source_watch {
	int fd;
	/* Each step on the way to a source, as "watch/name". */
	struct strv steps;
};

/* Whether it exists, with no symlink on the way. */
bool sources_is_real(const char *path);
/* Fails unless every source is real. Clear `watch` either way. */
int sources_watch(struct source_watch *watch, const struct plan *plan, struct err *err);
/* Fails if a source, or a folder above one, has been moved or replaced since. */
int sources_check_unmoved(const struct source_watch *watch, struct err *err);
void source_watch_clear(struct source_watch *watch);

#define AUTO_SOURCE_WATCH __attribute__((cleanup(source_watch_clear)))
