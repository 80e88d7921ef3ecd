/* Reaching a service from the worker, starting it if need be. Nothing here waits. */
#pragma once

#include "base/err.h"

/* Each returns a non-blocking socket, or -1. */

int dial_steward(struct err *err);
/* ERR_CONFLICT means that the cell is on its way out or the root is held: try again shortly. */
int dial_cell(const char *root, const char *owner, struct err *err);
