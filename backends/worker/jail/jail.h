/* The cell's handle on the place where a sandbox's commands run. Thread-safe. */
#pragma once

#include "backends/worker/jail/keeper.h"
#include "base/err.h"

#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>

struct jail {
	pthread_mutex_t lock;
	pid_t init_pid;
	int init_fd;
	bool closed;
};

#define JAIL_INIT \
	{ \
		.lock = PTHREAD_MUTEX_INITIALIZER, .init_fd = -1 \
	}

/* Starts a keeper with these descriptors, and first the jail itself if it is not running. */
int jail_start_keeper(struct jail *jail, const int fds[KEEPER_FD_COUNT], struct err *err);
/* Ends every process in the jail, waits for that, and lets no more start. */
void jail_close(struct jail *jail);
