/* OP_TUNNEL: one connection to a port on the jail's loopback. */
#pragma once

#include "backends/worker/cell/place.h"

int ports_serve(const struct place *place, struct stream *stream, struct wire *request,
		struct err *err);
