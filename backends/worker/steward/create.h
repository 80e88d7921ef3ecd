/* Making a root: it appears under its name whole and on disk, or not at all. */
#pragma once

#include "base/stream.h"

/* Answers an OP_CREATE. */
int create_root(struct stream *stream, struct wire *request, struct err *err);
