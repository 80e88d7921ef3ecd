#include "base/spares.h"

#include "base/stream.h"

#define SMALLEST_BYTES (STREAM_CHUNK / 2)
/* A chunk, with its headers. */
#define BLOCK_BYTES (STREAM_CHUNK + KIB)

static bool is_bulk(size_t size)
{
	return size >= SMALLEST_BYTES && size <= BLOCK_BYTES;
}

void *spares_take(struct spares *spares, size_t size)
{
	if (!is_bulk(size))
		return xmalloc(size);
	return spares->count > 0 ? spares->blocks[--spares->count] : xmalloc(BLOCK_BYTES);
}

void spares_give(struct spares *spares, void *block, size_t size)
{
	if (is_bulk(size) && spares->count < SPARES_MAX)
		spares->blocks[spares->count++] = block;
	else
		free(block);
}

void spares_clear(struct spares *spares)
{
	while (spares->count > 0)
		free(spares->blocks[--spares->count]);
}
