#include "backends/worker/cell/exec.h"

#include "backends/worker/cell/run.h"
#include "backends/worker/limits/limits.h"
#include "base/clock.h"
#include "base/confine.h"
#include "base/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

/* How long output is still taken from what a command left behind, such as `cmd > >(tee log)`. */
#define LATE_OUTPUT_MS 25
#define EXPLAINED_MARK "jail-explained"
#define READ_BYTES (64 * KIB)

struct exec {
	struct run run;
	struct stream *stream;
	struct span pending_input;
	struct exec_outcome outcome;
	/* The timeout while the command runs, and then the end of late output. */
	int64_t deadline_ms;
	bool exited;
};

static void terminate(struct exec *exec, enum exec_ending why)
{
	if (exec->outcome.ending != EXEC_EXITED)
		return;
	exec->outcome.ending = why;
	exec->deadline_ms = NO_DEADLINE;
	run_terminate(&exec->run);
}

static void pass_input(struct exec *exec)
{
	struct message message;
	struct err err;
	for (;;) {
		struct span *pending = &exec->pending_input;
		if (pending->len > 0 && exec->run.stdin_fd >= 0) {
			ssize_t wrote = write(exec->run.stdin_fd, pending->data, pending->len);
			if (wrote < 0 && errno == EAGAIN)
				return;
			if (wrote < 0)
				fd_drop(&exec->run.stdin_fd);
			else
				*pending = (struct span){ pending->data + wrote,
							  pending->len - (size_t)wrote };
			continue;
		}
		pending->len = 0;
		if (stream_try_receive(&message, exec->stream, &err) <= 0)
			return;
		if (message.type == MSG_DATA)
			*pending = message.payload;
		else
			fd_drop(&exec->run.stdin_fd);
	}
}

/* Returns how many bytes there were. */
static size_t pass_output(struct exec *exec, int index)
{
	char block[READ_BYTES];
	struct err err;
	ssize_t got = fd_read(exec->run.output_fds[index], block, sizeof(block));
	if (got == 0 || (got < 0 && errno != EAGAIN))
		fd_drop(&exec->run.output_fds[index]);
	if (got <= 0)
		return 0;
	if (index == 1)
		limits_hear_stderr(exec->run.jail->limits, (struct span){ block, (size_t)got });
	stream_send(exec->stream, index == 0 ? MSG_STDOUT : MSG_STDERR,
		    (struct span){ block, (size_t)got }, &err);
	return (size_t)got;
}

/* Sends what is in the pipes now, however slow the reader, but does not wait for more. */
static void pass_remaining_output(struct exec *exec)
{
	for (int i = 0; i < RUN_OUTPUTS; i++) {
		int waiting = 0;
		if (exec->run.output_fds[i] >= 0)
			ioctl(exec->run.output_fds[i], FIONREAD, &waiting);
		for (size_t sent = 0, got = 1; sent < (size_t)waiting && got > 0; sent += got)
			got = pass_output(exec, i);
	}
}

static void note_exit(struct exec *exec)
{
	int status = run_wait(&exec->run);
	exec->outcome.exit_code = WIFEXITED(status) ? (uint8_t)WEXITSTATUS(status) : 0;
	exec->outcome.signal = WIFSIGNALED(status) ? (uint8_t)WTERMSIG(status) : 0;
	exec->exited = true;
	exec->deadline_ms = clock_now_ms() + (exec->run.others_remain ? LATE_OUTPUT_MS : 0);
}

static void step(struct exec *exec)
{
	struct run *run = &exec->run;
	int wake_fd = stream_arm(exec->stream);
	if (!exec->exited && stream_cancelled(exec->stream))
		terminate(exec, EXEC_CANCELLED);
	else if (!exec->exited && clock_now_ms() >= exec->deadline_ms)
		terminate(exec, EXEC_TIMED_OUT);
	pass_input(exec);
	stream_flush(exec->stream);

	/* Without credit the pipes fill and the command waits, while the clock keeps running. */
	bool may_send = stream_can_send(exec->stream);
	struct pollfd watched[] = {
		{ .fd = may_send ? run->output_fds[0] : -1, .events = POLLIN },
		{ .fd = may_send ? run->output_fds[1] : -1, .events = POLLIN },
		{ .fd = exec->exited ? -1 : run->control_fd, .events = POLLIN },
		{ .fd = exec->pending_input.len ? run->stdin_fd : -1, .events = POLLOUT },
		{ .fd = wake_fd, .events = POLLIN },
	};
	poll(watched, ARRAY_LEN(watched), clock_timeout_ms(exec->deadline_ms));
	for (int i = 0; i < RUN_OUTPUTS; i++)
		if (watched[i].revents && stream_can_send(exec->stream))
			pass_output(exec, i);
	if (watched[RUN_OUTPUTS].revents)
		note_exit(exec);
}

static bool is_finished(const struct exec *exec)
{
	return exec->exited && (clock_now_ms() >= exec->deadline_ms ||
				(exec->run.output_fds[0] < 0 && exec->run.output_fds[1] < 0));
}

static int start(struct exec *exec, const struct place *place, struct wire *request,
		 struct err *err)
{
	AUTO_STRV struct strv argv = { 0 }, given_env = { 0 }, env = { 0 };
	wire_strv(request, &argv);
	wire_strv(request, &given_env);
	const char *workdir = wire_str(request);
	uint64_t timeout_ms = wire_u64(request);
	bool has_stdin = wire_u8(request);
	if (wire_finish(request, "command", err) < 0)
		return -1;
	if (stream_arm(exec->stream) < 0)
		return err_sys(err, "cannot start a command");

	AUTO_FREE char *cwd = place_command_folder(place, workdir, err);
	if (!cwd)
		return err_wrap(err, "workdir");
	place_command_env(&env, place);
	for (size_t i = 0; i < given_env.count; i++)
		strv_putenv(&env, given_env.items[i]);
	strv_setenv(&env, "PWD", cwd);
	exec->deadline_ms = timeout_ms ? clock_now_ms() + (int64_t)timeout_ms : NO_DEADLINE;
	return run_start(&exec->run, place->jail, &argv, &env, cwd, has_stdin, err);
}

/* The likeliest cause of a first failure is something that the person does not know is missing. */
static void explain_jail_once(const struct place *place, struct stream *stream)
{
	const struct jail *jail = place->jail;
	AUTO_FD int fd = jail->launched.level == LEVEL_NONE ?
				 -1 :
				 confine_open(place->folders.root_fd, ROOT_STATE "/" EXPLAINED_MARK,
					      O_WRONLY | O_CREAT | O_EXCL, 0600);
	struct err seen_later;
	if (fd < 0)
		return;
	stream_send_notice(
		stream,
		jail->spec.network == JAIL_NETWORK_NONE ?
			"in this sandbox the network is off and the account's home is hidden. If "
			"the "
			"command needs them, see --network (isolation.network) and --bind "
			"(isolation.binds). This is said only once." :
			"in this sandbox the account's home is hidden. If the command needs a part "
			"of "
			"it, see --bind (isolation.binds). This is said only once.",
		&seen_later);
}

int exec_serve(const struct place *place, struct stream *stream, struct wire *request,
	       struct err *err)
{
	struct exec exec = { .stream = stream };
	uint64_t mark = incidents_mark(place->jail->incidents);
	if (start(&exec, place, request, err) < 0)
		return -1;
	while (!is_finished(&exec))
		step(&exec);
	pass_remaining_output(&exec);
	bool failed = exec.outcome.ending == EXEC_EXITED &&
		      (exec.outcome.exit_code || exec.outcome.signal);
	limits_review(place->jail->limits, failed);
	run_release(&exec.run);
	incidents_send(place->jail->incidents, mark, stream);
	if (failed)
		explain_jail_once(place, stream);

	AUTO_BUF struct buf outcome = { 0 };
	exec_outcome_put(&outcome, &exec.outcome);
	return stream_send(stream, MSG_DONE, buf_span(&outcome), err);
}
