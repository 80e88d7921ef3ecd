#include "broker/bridge/steward.h"

#include "base/text.h"
#include "broker/bridge/gate.h"
#include "broker/bridge/link_pool.h"

static bool leads_to(const struct settings *settings, const struct backend *backend,
		     const struct record *record)
{
	struct err ignored;
	AUTO_FREE char *host = backend->host(settings, &ignored);
	return text_equal(host, record->host) &&
	       text_equal(settings->config_path ? settings->config_path : "", record->config_path);
}

struct link *steward_link(struct call *call, const struct record *record, struct err *err)
{
	const struct backend *backend = backend_find(record->backend, err);
	if (!backend || call_load_config(call, err) < 0)
		return NULL;
	AUTO_SETTINGS struct settings *settings =
		settings_resolve(call->config, call->caller, record->agent_id, NULL, err);
	/* Its agent may have left the config, or come from another. */
	if (!settings)
		settings = settings_defaults(call->config, call->caller, err);
	if (!settings || (!leads_to(settings, backend, record) &&
			  settings_ssh_overlay(settings, record->route, err) < 0))
		return NULL;
	return link_pool_get(call, backend, settings, err);
}

struct stream *steward_ask(struct link *link, enum message_type op, const struct record *record)
{
	struct err seen_on_receive;
	struct stream *stream = link_open_steward(link);
	AUTO_BUF struct buf request = { 0 };
	wire_put_str(&request, record->remote_root);
	wire_put_str(&request, record->owner);
	stream_send(stream, (uint8_t)op, buf_span(&request), &seen_on_receive);
	stream_flush(stream);
	return stream;
}

/* Returns the answer's one flag. */
static int end_cell(struct call *call, enum message_type op, const struct record *record,
		    struct err *err)
{
	AUTO_LINK struct link *link = steward_link(call, record, err);
	if (!link)
		return -1;
	struct message answer;
	call_set_stream(call, steward_ask(link, op, record));
	int status = stream_expect(&answer, call->stream, MSG_DONE, err);
	if (status == 0) {
		status = wire_u8(&answer.wire) != 0;
		link_forget_cell(link, record->remote_root);
	}
	call_set_stream(call, NULL);
	return status;
}

int steward_stop(struct call *call, const struct record *record, struct err *err)
{
	AUTO_GATE struct gate *gate = gate_enter(call, record->name, err);
	return gate ? end_cell(call, OP_STOP, record, err) : -1;
}

int steward_destroy(struct call *call, const struct record *record, struct err *err)
{
	AUTO_GATE struct gate *gate = gate_enter(call, record->name, err);
	if (!gate || end_cell(call, OP_DESTROY, record, err) < 0)
		return -1;
	return registry_remove(call->broker->registry, record->name, err);
}
