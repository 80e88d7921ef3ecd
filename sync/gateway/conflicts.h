/* The sandbox's versions of files that were also changed locally, kept outside the workspace. */
#pragma once

#include "base/err.h"
#include "sync/version.h"

/*
 * Durably keeps the sandbox's version of a path: the file or symlink `staged` in staged_fd, which
 * it may move away, or for KIND_ABSENT and KIND_FOLDER just the fact. Earlier versions stay, and
 * the same one is kept only once. store_fd is the workspace's folder in the state.
 */
int conflicts_keep(int store_fd, const char *sandbox, const char *path,
		   const struct version *version, int staged_fd, const char *staged,
		   struct err *err);
