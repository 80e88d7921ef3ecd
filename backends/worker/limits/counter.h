/* The kernel's small text files of "label number" lines. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct counters {
	char text[4096];
};

bool counters_read(struct counters *counters, int dir_fd, const char *path);
/* The number after a label that starts a line, or 0. */
uint64_t counters_get(const struct counters *counters, const char *label);
/* Writes to a file that exists, in one call. */
bool counter_write(int dir_fd, const char *path, const char *text);
