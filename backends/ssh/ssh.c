#include "backends/ssh/ssh.h"

#include "backends/bootstrap.h"
#include "backends/ssh/login.h"
#include "backends/ssh/route.h"
#include "backends/transport.h"
#include "base/fd.h"
#include "base/frame.h"
#include "base/path.h"
#include "base/spawn.h"
#include "base/stream.h"

#include <poll.h>
#include <sys/socket.h>

static char *ssh_host(const struct settings *settings, struct err *err)
{
	struct target target;
	return ssh_route_target(&target, settings, err) < 0 ? NULL : target_format(&target);
}

static char *ssh_roots_dir(const struct settings *settings, const char *state_dir)
{
	(void)state_dir;
	return xstrdup(settings->ssh.workspace_root);
}

/* Writes what came as data into *dir, which is made only if there is any. */
static int materialize(const char *paths[IDENTITY_PART_COUNT], struct identity_dir **dir,
		       const struct route *route, struct err *err)
{
	for (enum identity_part part = 0; part < IDENTITY_PART_COUNT; part++) {
		const struct material *material = &route->materials[part];
		paths[part] = material->file;
		if (!material->data.data)
			continue;
		if (!*dir)
			*dir = identity_dir_create(route->state_dir, err);
		if (*dir)
			paths[part] =
				identity_dir_write(*dir, part, secret_span(&material->data), err);
		if (!paths[part])
			return -1;
	}
	return 0;
}

static void describe_login(struct login *login, const struct route *route,
			   const char *const paths[IDENTITY_PART_COUNT])
{
	const struct material *known_hosts = &route->materials[IDENTITY_KNOWN_HOSTS];
	*login = (struct login){
		.target = route->hops[0].target,
		.command = xstrdup(BOOTSTRAP_COMMAND),
		.strict = route->strict,
		.known_hosts_label =
			xstrdup(known_hosts->data.data ? "ssh.knownHostsData" :
							 route->known_hosts_files.items[0]),
		.identity_file = xstrdup(paths[IDENTITY_KEY]),
		.certificate_file = xstrdup(paths[IDENTITY_CERTIFICATE]),
		.agent_socket = xstrdup(route->hops[0].agent_socket),
	};
	if (known_hosts->data.data)
		strv_add(&login->known_hosts_files, paths[IDENTITY_KNOWN_HOSTS]);
	strv_extend(&login->known_hosts_files, &route->known_hosts_files);
	strv_extend(&login->default_keys, &route->hops[0].identity_files);
}

/* Turns the part that sandbox-ssh blames into the config key that set it. */
static int blame(const struct route *route, struct err *err)
{
	enum identity_part part = err->kind == ERR_HOST_KEY ? IDENTITY_KNOWN_HOSTS : IDENTITY_KEY;
	if (strcmp(err->config_key, LOGIN_BLAME_CERTIFICATE) == 0)
		part = IDENTITY_CERTIFICATE;
	if (err->kind == ERR_HOST_KEY || err->kind == ERR_AUTH)
		return err_key(err, "%s", route->materials[part].config_key);
	return err->kind == ERR_UNREACHABLE ? err_key(err, "%s", route->target_config_key) : -1;
}

static int await_login(struct transport *transport, int login_fd, struct err *err)
{
	if (fd_wait(login_fd, POLLIN, clock_now_ms() + LOGIN_TIMEOUT_MS) <= 0) {
		err_set(err, ERR_UNREACHABLE, "the login did not finish within %d s",
			(int)(LOGIN_TIMEOUT_MS / SECOND_MS));
		return err_hint(err, "Check that name lookup, the host and ssh-agent answer.");
	}
	__attribute__((cleanup(frame_reader_clear))) struct frame_reader reader = { 0 };
	struct frame answer;
	if (frame_read(&answer, &reader, login_fd, err) <= 0)
		return transport_failure(transport, err);
	struct wire wire = wire_over(answer.payload);
	if (answer.type == MSG_ERROR)
		return wire_err(&wire, err);
	wire_strv(&wire, &transport->notices);
	return wire_finish(&wire, "the login's result", err);
}

/* The identity files last exactly as long as this function. */
static int log_in(struct transport *transport, char *program, const struct route *route,
		  struct err *err)
{
	AUTO_IDENTITY_DIR struct identity_dir *dir = NULL;
	const char *paths[IDENTITY_PART_COUNT];
	if (materialize(paths, &dir, route, err) < 0)
		return -1;
	AUTO_LOGIN struct login login;
	describe_login(&login, route, paths);
	AUTO_BUF struct buf request = { 0 };
	login_put(&request, &login);

	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return err_sys(err, "cannot make a socket pair");
	AUTO_FD int ours = ends[0], theirs = ends[1];
	char *argv[] = { program, NULL }, *env[] = { NULL };
	if (transport_spawn(transport, argv, env, theirs, err) < 0)
		return -1;
	fd_drop(&theirs);
	if (frame_write(ours, &(struct frame){ .payload = buf_span(&request) }) < 0)
		return transport_failure(transport, err);
	return await_login(transport, ours, err) < 0 ? blame(route, err) : 0;
}

static int ssh_open(struct transport *transport, const struct route *route, struct err *err)
{
	*transport = TRANSPORT_CLOSED;
	AUTO_FREE char *program = spawn_helper_path("sandbox-ssh", err);
	if (!program)
		return -1;
	AUTO_FREE char *workers_dir = path_parent(program);
	if (log_in(transport, program, route, err) == 0 &&
	    bootstrap_run(transport, workers_dir, BOOTSTRAP_TIMEOUT_MS, err) == 0)
		return 0;
	transport_close(transport);
	AUTO_FREE char *target = target_format(&route->hops[0].target);
	return err_wrap(err, "connecting to %s", target);
}

const struct backend ssh_backend = {
	.name = "ssh",
	.host = ssh_host,
	.roots_dir = ssh_roots_dir,
	.route_new = ssh_route_new,
	.route_free = ssh_route_free,
	.open = ssh_open,
};
