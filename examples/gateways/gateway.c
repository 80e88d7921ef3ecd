/*
 * A minimal gateway: runs a command through the daemon's socket.
 *
 *	cc gateway.c -ljansson -o gateway
 *	sandbox list	# starts the daemon
 *	./gateway ~/.local/state/sandbox-broker/daemon.sock 'uname -a'
 */
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static FILE *connect_to(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0) {
		perror(path);
		exit(1);
	}
	return fdopen(fd, "r");
}

/* Takes params, and returns the result. An error ends the program. */
static json_t *call(FILE *daemon, const char *method, json_t *params)
{
	json_auto_t *request = json_pack("{s:s,s:i,s:s,s:o}", "jsonrpc", "2.0", "id", 1, "method",
					 method, "params", params);
	json_dumpfd(request, fileno(daemon), JSON_COMPACT);
	dprintf(fileno(daemon), "\n");

	json_auto_t *answer = json_loadf(daemon, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL);
	if (json_object_get(answer, "result"))
		return json_incref(json_object_get(answer, "result"));
	const char *cause = "the daemon has gone", *fix = "";
	json_unpack(answer, "{s:{s:s,s:{s:s}}}", "error", "message", &cause, "data", "hint", &fix);
	fprintf(stderr, "%s\n%s\n", cause, fix);
	exit(1);
}

int main(int argc, char **argv)
{
	char cwd[PATH_MAX];
	if (argc != 3 || !getcwd(cwd, sizeof(cwd))) {
		fputs("Usage: gateway SOCKET COMMAND\n", stderr);
		return 2;
	}
	FILE *daemon = connect_to(argv[1]);
	/* The daemon finds the config, and resolves its secrets, in the caller's environment. */
	json_t *env = json_pack("{s:s*,s:s*}", "HOME", getenv("HOME"), "SANDBOX_CONFIG",
				getenv("SANDBOX_CONFIG"));
	json_decref(call(daemon, "hello",
			 json_pack("{s:i,s:s,s:o}", "version", 1, "cwd", cwd, "env", env)));

	json_auto_t *result = call(daemon, "exec", json_pack("{s:s}", "command", argv[2]));
	const json_t *code = json_object_get(result, "exitCode");
	fputs(json_string_value(json_object_get(result, "stdout")), stdout);
	fputs(json_string_value(json_object_get(result, "stderr")), stderr);
	fclose(daemon);
	return json_is_integer(code) ? (int)json_integer_value(code) : 1;
}
