/* Being the parent of last resort for a tree of processes, and ending that tree. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct reaper {
	int signal_fd; /* readable when a child has ended */
	/* One child whose wait status is wanted. */
	pid_t watched;
	bool watched_ended;
	int watched_status;
};

/* Makes this process a subreaper. Sets errno. */
int reaper_init(struct reaper *reaper);
/* Reaps what has ended, and returns whether any child remains. */
bool reaper_collect(struct reaper *reaper);
/* SIGTERM to every descendant, SIGKILL after the grace, and returns when they are gone. */
void reaper_end_all(struct reaper *reaper, int64_t grace_ms);
