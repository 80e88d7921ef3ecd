/* The mounts of a container. */
#pragma once

#include "backends/container/plan.h"

/* Adds them all to a plan that has its folder, root and workspace. */
int mounts_plan(struct plan *plan, const struct errand *errand, struct err *err);
/* Appends the argument of one. */
void mounts_add(struct strv *arguments, const char *source, const char *target, bool read_only);
/* An engine follows symlinks whenever it starts a container, and a sandbox may have made one. */
int mounts_verify(const struct plan *plan, struct err *err);
