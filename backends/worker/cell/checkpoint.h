/* The cell's side of backends/checkpoint_protocol.h. */
#pragma once

#include "backends/checkpoint_protocol.h"
#include "backends/worker/cell/place.h"

int checkpoint_serve_snapshot(const struct place *place, struct stream *stream, struct err *err);
int checkpoint_serve_restore(const struct place *place, struct stream *stream, struct err *err);
