#include "backends/worker/self.h"

#include "base/text.h"

static void keep(struct strv *env, const char *name)
{
	const char *value = getenv(name);
	if (value)
		strv_setenv(env, name, value);
}

void self_env(struct strv *env, const char *role)
{
	keep(env, "ASAN_OPTIONS");
	keep(env, "UBSAN_OPTIONS");
	/* An init is inside the jail, which is told nothing about the account. */
	if (text_equal(role, "init"))
		return;
	keep(env, "HOME");
	keep(env, "PATH");
}

pid_t self_spawn(const char *role, const char *argument, const int *fds, size_t fd_count,
		 struct err *err)
{
	AUTO_STRV struct strv env = { 0 };
	self_env(&env, role);
	char *argv[] = { "sandbox-worker", (char *)role, (char *)argument, NULL };
	/* Through /proc it is this very program, even if the file has been replaced since. */
	return spawn_start(&(struct spawn){ .path = "/proc/self/exe",
					    .argv = argv,
					    .env = strv_array(&env),
					    .fds = fds,
					    .fd_count = fd_count,
					    .new_session = true },
			   err);
}
