#include "base/path.h"
#include "base/text.h"
#include "broker/admin/admin.h"
#include "broker/bridge/link_pool.h"
#include "broker/scope.h"

#include <limits.h>

#define MAX_ROOTS 20000

static json_t *describe_root(const struct record *wanted, const char *root, uint64_t made_ms)
{
	json_t *entry =
		json_pack("{s:s,s:b,s:I,s:n,s:s,s:o,s:o}", "state", "unrecorded", "running", true,
			  "createdAtMs", (json_int_t)(made_ms & INT64_MAX), "lastUsedAtMs",
			  "backendId", wanted->backend, "owner", json_text_or_null(wanted->owner),
			  "target", json_text_or_null(*wanted->host ? wanted->host : NULL));
	json_set_name(entry, "name", span_of(path_leaf(root)));
	json_set_name(entry, "containerName", span_of(path_leaf(root)));
	json_set_name(entry, "remoteRoot", span_of(root));
	return entry;
}

static int receive_roots(json_t *containers, struct call *call, const struct record *wanted,
			 struct err *err)
{
	for (size_t count = 0; count <= MAX_ROOTS; count++) {
		struct message message;
		if (stream_receive(&message, call->stream, err) < 0)
			return -1;
		if (message.type != MSG_ROOT)
			return message.type == MSG_DONE ? 0 : stream_unexpected(&message, err);
		const char *root = wire_str(&message.wire);
		uint64_t made_ms = wire_u64(&message.wire);
		message.wire.bad = message.wire.bad || *root != '/' || strlen(root) >= PATH_MAX;
		if (wire_finish(&message.wire, "path of a root", err) < 0)
			return -1;
		AUTO_RECORD struct record known = { 0 };
		if (registry_find(&known, call->broker->registry, path_leaf(root), err) < 0)
			return -1;
		if (!text_equal(known.remote_root, root) || !text_equal(known.host, wanted->host))
			json_array_append_new(containers, describe_root(wanted, root, made_ms));
	}
	err_set(err, ERR_LIMIT, "the host has over %d roots of this owner", MAX_ROOTS);
	return err_hint(err, "Look in ssh.workspaceRoot on the host itself.");
}

int admin_list_remote(json_t *containers, struct call *call, struct err *err)
{
	AUTO_RECORD struct record wanted = { 0 };
	if (call_resolve(call, err) < 0)
		return -1;
	/* The host is meant even if this session's own calls would not go there. */
	struct settings *settings = call->settings;
	settings->sandboxed = true;
	if (scope_describe(&wanted, settings, call->broker->registry, err) < 0)
		return -1;
	const struct backend *backend = scope_backend(settings, err);
	AUTO_LINK struct link *link = link_pool_get(call, backend, settings, &wanted, err);
	if (!link)
		return -1;

	AUTO_FREE char *roots_dir = backend->roots_dir(settings, call->broker->state_dir);
	AUTO_BUF struct buf request = { 0 };
	wire_put_str(&request, roots_dir);
	wire_put_str(&request, wanted.owner);
	call_set_stream(call, link_open_steward(link));
	int status = stream_send(call->stream, OP_FIND_ROOTS, buf_span(&request), err);
	if (status == 0)
		status = receive_roots(containers, call, &wanted, err);
	call_set_stream(call, NULL);
	return status;
}
