#include "backends/local/local.h"

#include "backends/transport.h"
#include "base/account.h"
#include "base/path.h"
#include "base/spawn.h"

#include <sys/utsname.h>

static char *local_host(const struct settings *settings, struct err *err)
{
	(void)settings, (void)err;
	return xstrdup("");
}

static char *local_roots_dir(const struct settings *settings, const char *state_dir)
{
	(void)settings;
	return path_join(state_dir, "roots");
}

/* There is nothing to choose, so all sandboxes share one route and one link. */
static struct route *local_route_new(struct buf *key, const struct settings *settings,
				     const struct caller *caller, const char *state_dir,
				     struct err *err)
{
	static char only_route;
	(void)settings, (void)caller, (void)state_dir, (void)err;
	buf_add_str(key, "local");
	return (struct route *)&only_route;
}

static void local_route_free(struct route *route)
{
	(void)route;
}

static int local_open(struct transport *transport, const struct route *route, struct err *err)
{
	(void)route;
	*transport = TRANSPORT_CLOSED;
	struct utsname system;
	uname(&system);
	AUTO_FREE char *name = xasprintf(WORKER_PREFIX "%s", system.machine);
	AUTO_FREE char *worker = spawn_helper_path(name, err);
	if (!worker)
		return -1;
	AUTO_FREE char *home = xasprintf("HOME=%s", account_home() ?: "/");
	AUTO_FREE char *path = getenv("PATH") ? xasprintf("PATH=%s", getenv("PATH")) : NULL;
	char *argv[] = { worker, "link", NULL }, *env[] = { home, path, NULL };
	return transport_spawn(transport, argv, env, -1, err);
}

const struct backend local_backend = {
	.name = "local",
	.in_place = true,
	.host = local_host,
	.roots_dir = local_roots_dir,
	.route_new = local_route_new,
	.route_free = local_route_free,
	.open = local_open,
};
