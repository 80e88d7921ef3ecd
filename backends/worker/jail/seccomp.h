/* The system calls that commands may not make. */
#pragma once

#include "backends/isolation.h"

#include <sys/types.h>

/*
 * Sets no_new_privs and filters the calling process, which has one thread, and all that it starts.
 * cell_pid matters only below bubblewrap, where commands can name it.
 */
int seccomp_enter(enum isolation_level level, enum jail_network network, pid_t cell_pid,
		  struct err *err);
