#include "broker/bridge/bridge.h"

#include "base/text.h"
#include "broker/bridge/create.h"
#include "broker/bridge/gate.h"
#include "broker/bridge/link_pool.h"
#include "broker/scope.h"

/* A call's way to its sandbox. */
struct passage {
	const struct backend *backend;
	struct link *link;
	struct record record;
};

/* Returns 1 if the wanted sandbox exists and fits, and 0 if it has yet to be made. */
static int find(struct record *existing, const struct record *wanted, struct call *call,
		struct err *err)
{
	int found = registry_find(existing, call->broker->registry, wanted->name, err);
	return found > 0 && scope_check_drift(existing, wanted, call->settings, err) < 0 ? -1 :
											   found;
}

static int reach(struct passage *passage, struct call *call, struct err *err)
{
	const struct settings *settings = call->settings;
	AUTO_RECORD struct record wanted = { 0 };
	/* Drift is looked for before connecting, as the host itself may be what has changed. */
	if (scope_describe(&wanted, settings, call->broker->registry, err) < 0 ||
	    find(&passage->record, &wanted, call, err) < 0)
		return -1;
	passage->backend = scope_backend(settings, err);
	passage->link = link_pool_get(call, passage->backend, settings, err);
	if (!passage->link)
		return -1;

	AUTO_GATE struct gate *gate = gate_enter(call, wanted.name, err);
	int found = gate ? find(&passage->record, &wanted, call, err) : -1;
	if (found > 0)
		registry_touch(call->broker->registry, &passage->record);
	if (found != 0)
		return found;
	passage->record = wanted;
	wanted = (struct record){ 0 };
	return create_sandbox(&passage->record, call, passage->backend, passage->link, err);
}

static int send_settings(struct call *call, struct err *err)
{
	const struct record *record = &call->passage->record;
	bool in_place = call->passage->backend->in_place;
	bool read_only = text_equal(record->access, workspace_access_name(ACCESS_RO));
	bool writable = text_equal(record->access, workspace_access_name(ACCESS_RW));
	bool has_copy = read_only || writable;
	struct cell_settings settings = {
		.workspace_dir = in_place && writable ? record->workspace : "",
		.agent_dir = in_place && read_only ? record->workspace : "",
		.gateway_workspace = has_copy ? call->settings->workspace : "",
		.gateway_workspace_real = has_copy ? call->settings->workspace_real : "",
		.read_only = read_only,
	};
	AUTO_BUF struct buf payload = { 0 };
	cell_settings_put(&payload, &settings);
	return stream_send(call->stream, MSG_SETTINGS, buf_span(&payload), err);
}

struct stream *bridge_request(struct call *call, enum message_type op, struct span request,
			      struct err *err)
{
	if (!call->passage) {
		call->passage = xcalloc(1, sizeof(*call->passage));
		if (reach(call->passage, call, err) < 0)
			return NULL;
	}
	const struct record *record = &call->passage->record;
	call_set_stream(call,
			link_open_cell(call->passage->link, record->remote_root, record->owner));
	if (send_settings(call, err) < 0 ||
	    stream_send(call->stream, (uint8_t)op, request, err) < 0)
		return NULL;
	return call->stream;
}

void bridge_finish(struct call *call)
{
	AUTO_FREE struct passage *passage = mem_take(&call->passage);
	call_set_stream(call, NULL);
	if (!passage)
		return;
	call_set(call, "sandboxed", json_boolean(call->settings->sandboxed));
	call_set(call, "isolation", json_string("none"));
	link_unref(passage->link);
	record_clear(&passage->record);
}
