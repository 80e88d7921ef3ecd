/* Serves OP_SURVEY. */
#pragma once

#include "base/stream.h"

int survey_host(struct stream *stream, struct wire *request, struct err *err);
