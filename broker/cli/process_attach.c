#include "broker/cli/process_attach.h"

#include "base/spawn.h"
#include "base/text.h"
#include "broker/cli/input.h"
#include "broker/cli/interrupt.h"
#include "broker/cli/output.h"
#include "broker/cli/rpc.h"
#include "broker/cli/run_status.h"
#include "broker/cli/terminal.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define POLL_MS 30000
#define DETACH_KEY '\035' /* Ctrl-] */

/* Takes params. */
static json_t *act(const struct invocation *invocation, const char *id, const char *action,
		   json_t *params, struct err *err)
{
	json_auto_t *all = params;
	json_object_update_new(all, json_pack("{s:s,s:o,s:s}", "action", action, "sessionId",
					      json_text_or_null(id), "encoding", "base64"));
	return rpc_run(invocation, &(struct rpc){ .method = "process", .params = all }, err);
}

static void send_window(const struct invocation *invocation, const char *id)
{
	struct err ignored;
	struct window window = terminal_window();
	if (window.rows)
		json_decref(act(invocation, id, "resize",
				json_pack("{s:i,s:i}", "rows", window.rows, "cols", window.columns),
				&ignored));
}

/* In a process of its own, since each call blocks. The end of our input leaves the run's open. */
static _Noreturn void send_input(const struct invocation *invocation, const char *id,
				 bool has_terminal)
{
	sigset_t resized;
	sigemptyset(&resized);
	sigaddset(&resized, SIGWINCH);
	sigprocmask(SIG_BLOCK, &resized, NULL);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	struct pollfd watched[] = { { .fd = STDIN_FILENO, .events = POLLIN },
				    { .fd = has_terminal ? signalfd(-1, &resized, 0) : -1,
				      .events = POLLIN } };
	char block[64 * KIB];
	struct err err;
	while (poll(watched, ARRAY_LEN(watched), -1) > 0) {
		if (watched[1].revents && read(watched[1].fd, block, sizeof(block)) > 0) {
			send_window(invocation, id);
			continue;
		}
		ssize_t got = input_read(block, sizeof(block));
		if (got > 0 && has_terminal && isatty(STDIN_FILENO) &&
		    memchr(block, DETACH_KEY, (size_t)got)) {
			kill(getppid(), SIGINT);
			break;
		}
		json_auto_t *result =
			got <= 0 ? NULL :
				   act(invocation, id, "write",
				       json_pack("{s:o}", "data",
						 json_base64((struct span){ block, (size_t)got })),
				       &err);
		if (!result)
			break;
	}
	_exit(0);
}

static int print_output(const json_t *result, struct err *err)
{
	const char *encoded = json_string_value(json_object_get(result, "output"));
	AUTO_BUF struct buf bytes = { 0 };
	base64_decode(&bytes, span_of(encoded ? encoded : ""));
	if (json_is_true(json_object_get(result, "truncated")))
		output_notice("some earlier output is no longer kept");
	return output_write(buf_span(&bytes), err);
}

static bool is_running(const json_t *result)
{
	return text_equal(json_string_value(json_object_get(result, "status")), "running");
}

/* Takes the first answer, and returns the last. */
static json_t *follow(const struct invocation *invocation, const char *id, json_t *result,
		      struct err *err)
{
	while (result && print_output(result, err) == 0) {
		if (!is_running(result) || interrupt_signal())
			return result;
		json_t *params = json_pack("{s:O,s:i}", "from", json_object_get(result, "next"),
					   "timeout", POLL_MS);
		json_decref(result);
		result = act(invocation, id, "poll", params, err);
	}
	json_decref(result);
	return NULL;
}

int process_attach(const struct invocation *invocation, const char *id, struct err *err)
{
	json_t *first = act(invocation, id, "poll", json_pack("{s:i}", "from", 0), err);
	bool takes_input =
		json_is_true(json_object_get(first, "stdinWritable")) && input_is_readable();
	bool has_terminal = takes_input && json_is_true(json_object_get(first, "pty"));
	if (has_terminal && isatty(STDIN_FILENO)) {
		output_notice("Ctrl-] detaches");
		send_window(invocation, id);
		terminal_pass_keys();
		terminal_pass_all();
	}
	pid_t sender = takes_input ? fork() : -1;
	if (sender == 0)
		send_input(invocation, id, has_terminal);
	json_auto_t *last = follow(invocation, id, first, err);
	terminal_restore();
	if (sender > 0)
		spawn_reap(sender, 0);
	if (!last)
		return -1;
	return is_running(last) ? 0 : run_status(last, err);
}
