/*
 * The channels that a root's cells have served. When a daemon asks a new cell to resume one, this
 * tells a channel whose calls may have run from one that never arrived. One thread at a time.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void channel_log_add(int state_fd, uint64_t token);
/* Errs towards yes. */
bool channel_log_may_have(int state_fd, uint64_t token);
