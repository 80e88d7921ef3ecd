/* Adding up the disk space of a sandbox's workspace, home and tmp, a slice of time at a go. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct disk_walk;

/* workspace_fd is a workspace used in place, or -1. Follows no symlink, and crosses no mount. */
struct disk_walk *disk_walk_new(int root_fd, int workspace_fd);
/* NULL is allowed. */
void disk_walk_free(struct disk_walk *walk);
/* Goes on until the deadline; true once all has been seen. */
bool disk_walk_advance(struct disk_walk *walk, int64_t deadline_ms);
/* So far. A file with several names counts once. */
uint64_t disk_walk_bytes(const struct disk_walk *walk);
