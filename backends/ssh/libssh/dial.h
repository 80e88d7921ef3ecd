#pragma once

#include "backends/ssh/target.h"

/* Returns a TCP socket to the first of the target's addresses that answers. Blocks. */
int dial(const struct target *target, int64_t timeout_ms, struct err *err);
