#include "base/clock.h"
#include "base/fd.h"
#include "broker/bridge/bridge.h"
#include "broker/tools/excerpt.h"
#include "broker/tools/tools.h"

#include <poll.h>

#define DEFAULT_TIMEOUT_MS (30 * MINUTE_MS)
/* Linux refuses a longer argument or variable. */
#define MAX_STRING_BYTES (128 * KIB - 1)
#define MAX_VARIABLES 4096

struct exec {
	struct call *call;
	struct stream *stream;
	enum encoding encoding;
	/* Input comes whole with the params, or in frames from the attached socket. */
	bool input_open;
	struct buf input;
	size_t input_sent;
	struct excerpt outputs[2];
};

static void exec_clear(struct exec *exec)
{
	buf_clear(&exec->input);
	excerpt_clear(&exec->outputs[0]);
	excerpt_clear(&exec->outputs[1]);
}

static int check_lengths(const struct strv *strings, const char *what, struct err *err)
{
	for (size_t i = 0; i < strings->count; i++) {
		if (strlen(strings->items[i]) <= MAX_STRING_BYTES)
			continue;
		err_set(err, ERR_LIMIT, "%s is %zu bytes long; the limit is %zu", what,
			strlen(strings->items[i]), MAX_STRING_BYTES);
		return err_hint(err, "Pass long text on stdin, or write it to a file first.");
	}
	return 0;
}

static int read_argv(struct strv *argv, const json_t *params, struct err *err)
{
	AUTO_FREE char *command = NULL;
	if (param_text(&command, params, "command", err) < 0 ||
	    param_list(argv, params, "argv", err) < 0)
		return -1;
	if (!command == (argv->count == 0))
		return param_wrong("command", "given, or else `argv`, but not both", err);
	if (command) {
		strv_add(argv, "/bin/sh");
		strv_add(argv, "-c");
		strv_add(argv, command);
	}
	return check_lengths(argv, command ? "the command" : "an argument", err);
}

static int read_env(struct strv *env, const struct call *call, struct err *err)
{
	/* Outside a sandbox a command is the caller's own, and has the caller's environment. */
	if (!call->settings->sandboxed)
		strv_extend(env, &call->caller->env);
	strv_add(env, "OPENCLAW_SHELL=exec");
	if (param_env(env, call->params, "env", err) < 0)
		return -1;
	if (env->count > MAX_VARIABLES)
		return err_set(err, ERR_LIMIT, "there are %zu variables; the limit is %d",
			       env->count, MAX_VARIABLES);
	return check_lengths(env, "a variable", err);
}

static int read_input(struct exec *exec, struct err *err)
{
	const json_t *params = exec->call->params;
	if (exec->call->data_fd >= 0)
		return param_bool(&exec->input_open, params, "stdin", err);
	int found = param_content(&exec->input, params, "stdin", exec->encoding, err);
	exec->input_open = found > 0;
	return found;
}

static int read_timeout(uint64_t *timeout_ms, const struct call *call, struct err *err)
{
	*timeout_ms = call->data_fd >= 0 ? 0 : DEFAULT_TIMEOUT_MS;
	if (param_seconds(timeout_ms, call->params, "defaultTimeoutSeconds", err) < 0)
		return -1;
	settings_exec_timeout(timeout_ms, call->settings);
	return param_seconds(timeout_ms, call->params, "timeoutSeconds", err);
}

static int build_request(struct buf *request, struct exec *exec, struct err *err)
{
	const struct call *call = exec->call;
	AUTO_STRV struct strv argv = { 0 }, env = { 0 };
	AUTO_FREE char *workdir = NULL;
	uint64_t timeout_ms;
	if (read_argv(&argv, call->params, err) < 0 || read_env(&env, call, err) < 0 ||
	    param_text(&workdir, call->params, "workdir", err) < 0 ||
	    read_timeout(&timeout_ms, call, err) < 0 ||
	    param_encoding(&exec->encoding, call->params, err) < 0 || read_input(exec, err) < 0)
		return -1;
	wire_put_strv(request, &argv);
	wire_put_strv(request, &env);
	wire_put_str(request, workdir);
	wire_put_u64(request, timeout_ms);
	wire_put_u8(request, exec->input_open);
	if (request->len > MIB)
		return err_set(err, ERR_LIMIT, "the command and its variables are over 1 MiB");
	return 0;
}

/* Returns 1 with the next piece of input, 0 if it has yet to arrive, and -1 at its end. */
static int next_input(struct span *piece, struct exec *exec)
{
	if (exec->call->data_fd < 0) {
		size_t left = exec->input.len - exec->input_sent;
		*piece = (struct span){ buf_str(&exec->input) + exec->input_sent,
					left < STREAM_CHUNK ? left : STREAM_CHUNK };
		exec->input_sent += piece->len;
		return left > 0 ? 1 : -1;
	}
	struct frame frame = { 0 };
	struct err ignored;
	int found = frame_reader_next(&frame, &exec->call->input, &ignored);
	*piece = frame.payload;
	return found > 0 && frame.type != MSG_DATA ? -1 : found;
}

/*
 * Never waits, as the command may be waiting for its output to be read. Returns whether more
 * input is wanted from the attached socket.
 */
static bool send_input(struct exec *exec)
{
	/* A send that fails shows as the stream's end on the receiving side. */
	struct err ignored;
	struct span piece;
	while (exec->input_open && stream_can_send(exec->stream)) {
		int found = next_input(&piece, exec);
		if (found > 0) {
			exec->input_open =
				stream_send(exec->stream, MSG_DATA, piece, &ignored) == 0;
		} else if (found < 0) {
			stream_send(exec->stream, MSG_END, NO_PAYLOAD, &ignored);
			exec->input_open = false;
		} else if (fd_wait(exec->call->data_fd, POLLIN, 0) == 0) {
			return true;
		} else if (frame_reader_fill(&exec->call->input, exec->call->data_fd) <= 0) {
			/* Input that broke off must not look complete to the command. */
			stream_cancel(exec->stream);
			exec->input_open = false;
		}
	}
	return false;
}

/* Waits for a message, sending input meanwhile. */
static int receive(struct message *message, struct exec *exec, struct err *err)
{
	while (exec->input_open) {
		int wake_fd = stream_arm(exec->stream);
		if (wake_fd < 0)
			return err_sys(err, "cannot wait for the command");
		struct pollfd watched[] = {
			{ .fd = wake_fd, .events = POLLIN },
			{ .fd = send_input(exec) ? exec->call->data_fd : -1, .events = POLLIN },
		};
		stream_flush(exec->stream);
		int found = stream_try_receive(message, exec->stream, err);
		if (found != 0)
			return found < 0 ? -1 : 0;
		if (exec->input_open)
			poll(watched, ARRAY_LEN(watched), -1);
	}
	return stream_receive(message, exec->stream, err);
}

static void take_output(struct exec *exec, const struct message *message)
{
	struct frame frame = { .type = message->type, .payload = message->payload };
	if (exec->call->data_fd < 0)
		excerpt_add(&exec->outputs[message->type == MSG_STDERR], message->payload);
	else if (frame_write(exec->call->data_fd, &frame) < 0)
		stream_cancel(exec->stream);
}

static void set_outputs(struct exec *exec)
{
	uint64_t dropped[2];
	call_set(exec->call, "stdout",
		 excerpt_to_json(&dropped[0], &exec->outputs[0], exec->encoding));
	call_set(exec->call, "stderr",
		 excerpt_to_json(&dropped[1], &exec->outputs[1], exec->encoding));
	call_set(exec->call, "truncated", json_boolean(dropped[0] || dropped[1]));
	call_set(exec->call, "droppedBytes",
		 json_pack("{s:I,s:I}", "stdout", (json_int_t)dropped[0], "stderr",
			   (json_int_t)dropped[1]));
}

static void set_outcome(struct call *call, const struct exec_outcome *outcome)
{
	int number = outcome->signal;
	bool failed = outcome->ending != EXEC_EXITED || number || outcome->exit_code == 126 ||
		      outcome->exit_code == 127;
	call_set(call, "status", json_string(failed ? "failed" : "completed"));
	call_set(call, "exitCode", number ? json_null() : json_integer(outcome->exit_code));
	call_set(call, "signal",
		 !number	      ? json_null() :
		 sigabbrev_np(number) ? json_sprintf("SIG%s", sigabbrev_np(number)) :
					json_sprintf("SIG%d", number));
	call_set(call, "signalNumber", number ? json_integer(number) : json_null());
	call_set(call, "timedOut", json_boolean(outcome->ending == EXEC_TIMED_OUT));
	call_set(call, "cancelled", json_boolean(outcome->ending == EXEC_CANCELLED));
}

int tool_exec(struct call *call, struct err *err)
{
	__attribute__((cleanup(exec_clear))) struct exec exec = { .call = call };
	AUTO_BUF struct buf request = { 0 };
	if (build_request(&request, &exec, err) < 0 ||
	    !(exec.stream = bridge_request(call, OP_EXEC, buf_span(&request), err)))
		return -1;
	call->winds_up = true;

	int64_t started_ms = clock_now_ms();
	struct message message = { 0 };
	int status;
	while ((status = receive(&message, &exec, err)) == 0 &&
	       (message.type == MSG_STDOUT || message.type == MSG_STDERR))
		take_output(&exec, &message);
	if (status < 0)
		return -1;
	if (message.type != MSG_DONE)
		return stream_unexpected(&message, err);

	struct exec_outcome outcome;
	exec_outcome_get(&outcome, &message.wire);
	set_outcome(call, &outcome);
	set_outputs(&exec);
	call_set(call, "durationMs", json_integer(clock_now_ms() - started_ms));
	return wire_finish(&message.wire, "exit status", err);
}
