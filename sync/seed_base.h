/* A seed's manifest as the first state of a replica. */
#pragma once

#include "sync/replica.h"

/* Fills an empty replica from the manifest at `path`, or leaves it empty if that cannot be read. */
void seed_base_load(struct replica *replica, int dir_fd, const char *path);
