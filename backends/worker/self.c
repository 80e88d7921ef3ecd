#include "backends/worker/self.h"

#include "base/strv.h"

/* Commands may be able to read these processes' environment, so it holds next to nothing. */
static const char *const kept_variables[] = { "HOME", "ASAN_OPTIONS", "UBSAN_OPTIONS" };

pid_t self_spawn(const char *role, const char *argument, const int *fds, size_t fd_count,
		 struct err *err)
{
	AUTO_STRV struct strv env = { 0 };
	for (size_t i = 0; i < ARRAY_LEN(kept_variables); i++) {
		const char *value = getenv(kept_variables[i]);
		if (value)
			strv_setenv(&env, kept_variables[i], value);
	}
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
