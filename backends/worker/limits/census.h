/* A cell's descendants at one moment, sorted into commands and the machinery that runs them. */
#pragma once

#include "backends/worker/jail/descendants.h"

struct census {
	struct family family;
	/* For each process, the index of its command's keeper; 0 for the machinery. */
	size_t *command_of;
	uint64_t processes, tasks, resident_bytes; /* of commands alone */
};

/* What a process has of some resource. */
typedef uint64_t census_scale(const struct process *process);

/* Does nothing if it has been taken. Starts zeroed. */
void census_take(struct census *census, pid_t cell);
void census_clear(struct census *census);

#define AUTO_CENSUS __attribute__((cleanup(census_clear)))

/* Each command's total, at its keeper's index. The caller frees it. */
uint64_t *census_weigh(const struct census *census, census_scale *scale);
/* The index of the greatest weight; 0 if all are 0. */
size_t census_heaviest(const struct census *census, const uint64_t *weights);
/* Kills every process of a command, and those that it starts meanwhile. */
void census_kill(const struct census *census, size_t command);

uint64_t scale_tasks(const struct process *process);
/* Bytes written to storage or, by a process that has written none there, to anything. */
uint64_t scale_writes(const struct process *process);
