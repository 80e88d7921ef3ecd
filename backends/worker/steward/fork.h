/* OP_FORK: a new root beside another, with a copy of its files. */
#pragma once

#include "backends/checkpoint_protocol.h"
#include "base/stream.h"

int fork_root(struct stream *stream, struct wire *request, struct err *err);
