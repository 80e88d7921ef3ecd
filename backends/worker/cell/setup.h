/* The sandbox's setupCommand, which runs in its jail until it has succeeded once. */
#pragma once

#include "backends/worker/cell/place.h"

/* Whether it has yet to succeed. A changed command counts as a new one. */
bool setup_is_due(const struct place *place);
/* Runs it, unless another request has meanwhile. A failure shows the end of its output. */
int setup_run(const struct place *place, struct stream *stream, struct err *err);
