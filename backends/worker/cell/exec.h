/* OP_EXEC: runs a command and carries its input and output over the stream. */
#pragma once

#include "backends/worker/cell/place.h"

int exec_serve(const struct place *place, struct stream *stream, struct wire *request,
	       struct err *err);
