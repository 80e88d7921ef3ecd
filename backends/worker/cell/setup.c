#include "backends/worker/cell/setup.h"

#include "backends/worker/cell/run.h"
#include "base/clock.h"
#include "base/confine.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "sync/digest.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>

#define SETUP_MARK "setup-done"
#define SETUP_TIMEOUT_MS HOUR_MS
#define SHOWN_BYTES 1500

bool setup_is_due(const struct place *place)
{
	const char *command = place->settings->setup_command;
	if (!*command)
		return false;
	struct err ignored;
	struct digest digest = digest_of(span_of(command));
	AUTO_BUF struct buf mark = { 0 };
	file_read(&mark, place->folders.root_fd, ROOT_STATE "/" SETUP_MARK, KIB, &ignored);
	return !span_equal(buf_span(&mark), (struct span){ (char *)digest.bytes, DIGEST_BYTES });
}

static ssize_t keep_tail(struct buf *tail, int *fd)
{
	ssize_t got = *fd < 0 ? 0 : fd_read_into(tail, *fd, 64 * KIB);
	if (got == 0)
		fd_drop(fd);
	if (tail->len > SHOWN_BYTES)
		buf_consume(tail, tail->len - SHOWN_BYTES);
	return got;
}

/* Returns the wait status. */
static int follow(struct buf *tail, struct run *run, struct stream *stream)
{
	int64_t deadline_ms = clock_now_ms() + SETUP_TIMEOUT_MS;
	for (bool ended = false; !ended;) {
		struct pollfd watched[] = { { .fd = run->output_fds[0], .events = POLLIN },
					    { .fd = run->output_fds[1], .events = POLLIN },
					    { .fd = run->control_fd, .events = POLLIN },
					    { .fd = stream_arm(stream), .events = POLLIN } };
		if (deadline_ms != NO_DEADLINE &&
		    (stream_cancelled(stream) || clock_now_ms() >= deadline_ms)) {
			run_terminate(run);
			deadline_ms = NO_DEADLINE;
		}
		poll(watched, ARRAY_LEN(watched), clock_timeout_ms(deadline_ms));
		ended = watched[RUN_OUTPUTS].revents;
		for (int i = 0; i < RUN_OUTPUTS; i++)
			keep_tail(tail, &run->output_fds[i]);
	}
	return run_wait(run);
}

static int report_failure(int status, const struct buf *tail, struct err *err)
{
	int shown = (int)tail->len - text_ends_with(buf_str(tail), "\n");
	err_set(err, ERR_CONFIG, "setupCommand %s %d%s%.*s",
		WIFEXITED(status) ? "exited with status" : "was ended by signal",
		WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), shown ? ":\n" : "",
		shown, buf_str(tail));
	err_hint(err, "Correct isolation.setupCommand; it runs again with the next call. Downloads "
		      "need isolation.network.");
	return err_key(err, "isolation.setupCommand");
}

int setup_run(const struct place *place, struct stream *stream, struct err *err)
{
	static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
	LOCK_SCOPE(&one_at_a_time);
	if (!setup_is_due(place))
		return 0;
	if (stream_cancelled(stream))
		return err_set(err, ERR_CANCELLED, "the call was cancelled");

	const char *command = place->settings->setup_command;
	AUTO_STRV struct strv argv = { 0 }, env = { 0 };
	strv_add(&argv, "/bin/sh");
	strv_add(&argv, "-c");
	strv_add(&argv, command);
	place_command_env(&env, place);
	struct run run;
	uint64_t mark = incidents_mark(place->jail->incidents);
	AUTO_FREE char *cwd = place_command_folder(place, "", err);
	if (!cwd ||
	    run_start(&run, place->jail,
		      &(struct run_plan){ .argv = &argv, .env = &env, .cwd = cwd }, err) < 0)
		return -1;
	stream_send_notice(stream, "running the sandbox's setupCommand", err);
	stream_flush(stream);

	AUTO_BUF struct buf tail = { 0 };
	int status = follow(&tail, &run, stream);
	run_release(&run);
	incidents_send(place->jail->incidents, mark, stream);
	if (status != 0)
		return report_failure(status, &tail, err);
	struct digest digest = digest_of(span_of(command));
	AUTO_FD int state_fd =
		confine_open(place->folders.root_fd, ROOT_STATE, O_PATH | O_DIRECTORY, 0);
	return file_replace(state_fd, SETUP_MARK,
			    (struct span){ (char *)digest.bytes, DIGEST_BYTES }, 0600, err);
}
