/* The stored list of a workspace's held paths. Writers must hold the workspace's lock. */
#pragma once

#include "base/err.h"
#include "base/strv.h"

#define HOLDS_FILE "holds"

/* Fills an empty list as a set (see sync/path_set.h). */
int holds_load(struct strv *held, int store_fd, struct err *err);
int holds_save(int store_fd, const struct strv *held, struct err *err);
/* Lifts the holds on and below a path, "" for all, and appends them to `released`. */
int holds_release(struct strv *released, int store_fd, const char *path, struct err *err);
