#include "broker/bridge/link_pool.h"

#include "base/clock.h"
#include "base/thread.h"

#define LINK_IDLE_MS (30 * MINUTE_MS)

struct pooled {
	struct buf key;
	struct link *link;
};

struct link_pool {
	pthread_mutex_t lock;
	struct pooled *items;
	size_t count;
};

struct link_pool *link_pool_new(void)
{
	struct link_pool *pool = xcalloc(1, sizeof(*pool));
	pthread_mutex_init(&pool->lock, NULL);
	return pool;
}

static void forget(struct link_pool *pool, size_t index)
{
	buf_clear(&pool->items[index].key);
	link_unref(pool->items[index].link);
	pool->items[index] = pool->items[--pool->count];
}

void link_pool_free(struct link_pool *pool)
{
	while (pool->count > 0) {
		link_close(pool->items[0].link);
		forget(pool, 0);
	}
	free(pool->items);
	free(pool);
}

void link_pool_tidy(struct link_pool *pool)
{
	LOCK_SCOPE(&pool->lock);
	for (size_t i = pool->count; i-- > 0;) {
		struct link *link = pool->items[i].link;
		if (link_is_down(link) || link_close_if_idle(link, clock_now_ms() - LINK_IDLE_MS))
			forget(pool, i);
	}
}

/* Takes the route. */
static struct link *find_or_start(struct link_pool *pool, struct span key,
				  const struct backend *backend, struct route *route,
				  struct err *err)
{
	LOCK_SCOPE(&pool->lock);
	for (size_t i = pool->count; i-- > 0;) {
		if (!span_equal(buf_span(&pool->items[i].key), key))
			continue;
		if (!link_is_down(pool->items[i].link)) {
			backend->route_free(route);
			return link_ref(pool->items[i].link);
		}
		forget(pool, i);
	}
	struct link *link = link_new(backend, route, err);
	if (!link)
		return NULL;
	struct pooled *pooled = ARRAY_PUSH(pool->items, pool->count);
	buf_add(&pooled->key, key.data, key.len);
	pooled->link = link;
	return link_ref(link);
}

struct link *link_pool_get(struct call *call, const struct backend *backend,
			   const struct settings *settings, struct err *err)
{
	AUTO_BUF struct buf key = { 0 };
	wire_put_str(&key, backend->name);
	struct route *route =
		backend->route_new(&key, settings, call->caller, call->broker->state_dir, err);
	if (!route)
		return NULL;
	AUTO_LINK struct link *link =
		find_or_start(call->broker->links, buf_span(&key), backend, route, err);

	AUTO_STRV struct strv notices = { 0 };
	int up = link ? 0 : -1;
	while (up == 0 && (up = call_check_cancelled(call, err)) == 0)
		up = link_wait(&notices, link, clock_now_ms() + CALL_CANCEL_POLL_MS, err);
	for (size_t i = 0; i < notices.count; i++)
		call_notice(call, "%s", notices.items[i]);
	return up < 0 ? NULL : mem_take(&link);
}
