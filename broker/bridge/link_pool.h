/* The open links: one for all sandboxes that agree in target, credentials and host trust. */
#pragma once

#include "broker/bridge/link.h"
#include "broker/call.h"

struct link_pool *link_pool_new(void);
/* Closes every link. No call may be running. */
void link_pool_free(struct link_pool *pool);
/* Closes links that have long been unused, and forgets those that are down. */
void link_pool_tidy(struct link_pool *pool);

/* A link that is up, for the caller to unref. Blocks while connecting, unless cancelled. */
struct link *link_pool_get(struct call *call, const struct backend *backend,
			   const struct settings *settings, struct err *err);
