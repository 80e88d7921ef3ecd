#include "backends/worker/jail/init.h"

#include "backends/worker/jail/keeper.h"
#include "backends/worker/jail/reaper.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/sock.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define STOP_GRACE_MS (2 * SECOND_MS)
/* The usual soft limit, on which programs that use select() rely. */
#define COMMAND_OPEN_FILES 1024

static void restore_file_limit(void)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur > COMMAND_OPEN_FILES) {
		limit.rlim_cur = COMMAND_OPEN_FILES;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

/* Returns false once the cell has gone. */
static bool start_keeper(const struct reaper *reaper)
{
	char ignored;
	int fds[SOCK_MAX_FDS];
	size_t count;
	if (sock_receive_fds(INIT_SOCKET_FD, &ignored, 1, fds, &count) <= 0)
		return false;
	if (count == KEEPER_FD_COUNT) {
		pid_t pid = fork();
		if (pid == 0) {
			close(INIT_SOCKET_FD);
			close(reaper->signal_fd);
			keeper_run(fds);
		}
		if (pid < 0)
			dprintf(fds[KEEPER_STDERR], "sandbox: cannot start a process: %s\n",
				strerror(errno));
	}
	while (count > 0)
		close(fds[--count]);
	return true;
}

int init_main(char **arguments)
{
	(void)arguments;
	struct reaper reaper;
	if (reaper_init(&reaper) < 0) {
		perror("sandbox-init");
		return 1;
	}
	prctl(PR_SET_DUMPABLE, 0);
	restore_file_limit();
	/* Keepers inherit this, so they stay to report how their commands ended. */
	signal(SIGTERM, SIG_IGN);
	signal(SIGINT, SIG_IGN);
	signal(SIGHUP, SIG_IGN);

	struct pollfd watched[] = { { .fd = INIT_SOCKET_FD, .events = POLLIN },
				    { .fd = reaper.signal_fd, .events = POLLIN } };
	do {
		reaper_collect(&reaper);
		poll(watched, ARRAY_LEN(watched), -1);
	} while (!watched[0].revents || start_keeper(&reaper));
	reaper_end_all(&reaper, STOP_GRACE_MS);
	return 0;
}
