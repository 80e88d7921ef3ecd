/* What the turns of one call did, which becomes its result's `sync`. Starts zeroed. */
#pragma once

#include "broker/json.h"

#include <stdint.h>

struct remarks {
	json_t *list;
	uint64_t count;
};

struct outcome {
	uint64_t pushed, pulled, deleted;
	struct remarks conflicts, skipped;
	unsigned turn;
	/* A change stays in the sandbox because its path cannot be read here. */
	bool deferred;
	struct err *failure; /* the first */
};

void remarks_add(struct remarks *remarks, const char *path, const char *reason);
void outcome_fail(struct outcome *outcome, const struct err *err);
json_t *outcome_to_json(const struct outcome *outcome);
void outcome_clear(struct outcome *outcome);
