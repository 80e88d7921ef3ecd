/* The sandbox's .git, as plain files. Nothing in it is run, and no symlink in it is followed. */
#pragma once

#include "backends/worker/cell/place.h"

/* Holds the conversation of an OP_GIT. */
int git_serve(const struct place *place, struct stream *stream, struct err *err);
