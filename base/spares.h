/*
 * Blocks for bulk data, kept to be used again. malloc() would map each anew, and a page fault for
 * every 4 KiB costs more than moving the data does. Starts zeroed. Not thread-safe.
 */
#pragma once

#include <stddef.h>

#define SPARES_MAX 8

struct spares {
	void *blocks[SPARES_MAX];
	size_t count;
};

/* As xmalloc(): free() takes the result too. */
void *spares_take(struct spares *spares, size_t size);
/* Keeps or frees a block that was taken with this size. */
void spares_give(struct spares *spares, void *block, size_t size);
void spares_clear(struct spares *spares);
