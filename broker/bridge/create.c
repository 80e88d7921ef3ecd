#include "broker/bridge/create.h"

#include "base/clock.h"
#include "base/fd.h"
#include "sync/seed.h"

#include <fcntl.h>
#include <limits.h>

#define SKIPS_NAMED 5

struct seeding {
	struct call *call;
	uint64_t files, bytes;
	size_t skipped;
};

static void show_progress(void *context, uint64_t files, uint64_t bytes)
{
	struct seeding *seeding = context;
	seeding->files = files;
	seeding->bytes = bytes;
	call_progress(seeding->call, "seed", files, bytes, false);
}

static void note_skipped(void *context, const char *path, const char *reason)
{
	struct seeding *seeding = context;
	if (seeding->skipped++ < SKIPS_NAMED)
		call_notice(seeding->call, "the seed left out %s: %s", path, reason);
}

static int send_seed(struct call *call, int workspace_fd, struct err *err)
{
	struct seeding seeding = { .call = call };
	struct seed_hooks hooks = { .context = &seeding,
				    .progress = show_progress,
				    .skipped = note_skipped };
	int status = seed_send(call->stream, workspace_fd, &hooks, err);
	call_progress(call, "seed", seeding.files, seeding.bytes, true);
	if (seeding.skipped > SKIPS_NAMED)
		call_notice(call, "the seed left out %zu more", seeding.skipped - SKIPS_NAMED);
	return status;
}

static int open_workspace(const struct settings *settings, struct err *err)
{
	int fd = open(settings->workspace_real, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd >= 0)
		return fd;
	err_sys(err, "cannot open the workspace %s", settings->workspace);
	err_hint(err, "Create that folder, or set `workspace` to another.");
	return settings_blame(settings, "workspace", err);
}

static int request_root(struct call *call, const struct record *record,
			const struct backend *backend, struct err *err)
{
	static const char *const seed_folders[] = {
		[ACCESS_NONE] = "", [ACCESS_RO] = ROOT_AGENT, [ACCESS_RW] = ROOT_WORKSPACE
	};
	AUTO_FREE char *roots_dir = backend->roots_dir(call->settings, call->broker->state_dir);
	AUTO_BUF struct buf request = { 0 };
	wire_put_str(&request, roots_dir);
	wire_put_str(&request, record->name);
	wire_put_str(&request, record->owner);
	wire_put_str(&request, backend->in_place ? "" : seed_folders[call->settings->access]);
	return stream_send(call->stream, OP_CREATE, buf_span(&request), err);
}

static int make_root(struct record *record, struct call *call, const struct backend *backend,
		     int workspace_fd, struct err *err)
{
	struct message answer;
	if (request_root(call, record, backend, err) < 0 ||
	    stream_receive(&answer, call->stream, err) < 0)
		return -1;
	/* Only a seed that was offered is sent, whatever the host asks for. */
	if (answer.type == MSG_READY && workspace_fd >= 0 && !backend->in_place &&
	    (send_seed(call, workspace_fd, err) < 0 ||
	     stream_receive(&answer, call->stream, err) < 0))
		return -1;
	if (answer.type != MSG_DONE)
		return stream_unexpected(&answer, err);

	const char *root = wire_str(&answer.wire);
	bool existed = wire_u8(&answer.wire);
	answer.wire.bad = answer.wire.bad || *root != '/' || strlen(root) >= PATH_MAX;
	if (wire_finish(&answer.wire, "path of a new root", err) < 0)
		return -1;
	if (existed && !backend->in_place)
		call_notice(call, "the host already had %s, which is used as it is", root);
	record->remote_root = xstrdup(root);
	return 0;
}

int create_sandbox(struct record *record, struct call *call, const struct backend *backend,
		   struct link *link, struct err *err)
{
	const struct settings *settings = call->settings;
	AUTO_FD int workspace_fd = -1;
	if ((settings->access != ACCESS_NONE || !settings->sandboxed) &&
	    (workspace_fd = open_workspace(settings, err)) < 0)
		return -1;

	call_set_stream(call, link_open_steward(link));
	int status = make_root(record, call, backend, workspace_fd, err);
	call_set_stream(call, NULL);
	if (status < 0)
		return err_wrap(err, "cannot make the sandbox");
	record->route = settings_ssh_to_json(settings);
	record->created_ms = record->last_used_ms = clock_wall_ms();
	return registry_put(call->broker->registry, record, err);
}
