/* `sandbox process attach`: joins our standard descriptors to a background run. */
#pragma once

#include "broker/cli/invocation.h"

/* Returns the run's exit status, or 0 after detaching. */
int process_attach(const struct invocation *invocation, const char *id, struct err *err);
