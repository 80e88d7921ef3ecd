/* The protocol of exec providers. */
#pragma once

#include "secrets/command.h"

struct secret_request {
	const struct secret_source *ref;
	struct secret *value;
};

/*
 * Answers refs to one provider with one run of its command, and blocks for it. A value is not
 * empty and holds no NUL. After a failure, *culprit is the index of the request to blame.
 */
int secret_exec(size_t *culprit, const struct secret_request *requests, size_t count,
		const struct caller *caller, const atomic_bool *cancelled, struct err *err);
