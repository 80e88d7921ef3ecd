#include "backends/worker/jail/jail.h"

#include "backends/worker/jail/init.h"
#include "backends/worker/self.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/sock.h"
#include "base/thread.h"

#include <sys/socket.h>

#define INIT_EXIT_MS (6 * SECOND_MS)

static int start_init(struct jail *jail, struct err *err)
{
	int pair[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return err_sys(err, "cannot make a socket on the host");
	AUTO_FD int ours = pair[0], theirs = pair[1];
	int fds[] = { -1, -1, STDERR_FILENO, [INIT_SOCKET_FD] = theirs };
	jail->init_pid = self_spawn("init", NULL, fds, ARRAY_LEN(fds), err);
	if (jail->init_pid < 0)
		return -1;
	jail->init_fd = fd_take(&ours);
	return 0;
}

static void stop_init(struct jail *jail)
{
	if (jail->init_fd < 0)
		return;
	fd_drop(&jail->init_fd);
	spawn_reap(jail->init_pid, clock_now_ms() + INIT_EXIT_MS);
}

static int hand_over(const struct jail *jail, const int fds[KEEPER_FD_COUNT])
{
	return sock_send_fds(jail->init_fd, span_of("k"), fds, KEEPER_FD_COUNT);
}

int jail_start_keeper(struct jail *jail, const int fds[KEEPER_FD_COUNT], struct err *err)
{
	LOCK_SCOPE(&jail->lock);
	if (jail->closed) {
		err_set(err, ERR_LINK, "the sandbox is being stopped, so the command was not run");
		return err_hint(err, "Send it again.");
	}
	if (jail->init_fd >= 0) {
		if (hand_over(jail, fds) == 0)
			return 0;
		if (errno != EPIPE && errno != ECONNRESET)
			return err_sys(err, "cannot start a command");
		stop_init(jail);
	}
	if (start_init(jail, err) < 0)
		return -1;
	return hand_over(jail, fds) < 0 ? err_sys(err, "cannot start a command") : 0;
}

void jail_close(struct jail *jail)
{
	LOCK_SCOPE(&jail->lock);
	jail->closed = true;
	stop_init(jail);
}
