#include "broker/bridge/steward.h"

#include "base/clock.h"
#include "base/text.h"
#include "broker/bridge/gate.h"
#include "broker/bridge/link_pool.h"
#include "broker/mirror/visit.h"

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
	if (op == OP_INSPECT)
		wire_put_str(&request, record_works_in_place(record) ? record->workspace : "");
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

int steward_halt(struct call *call, const struct record *record, struct err *err)
{
	return end_cell(call, OP_STOP, record, err);
}

int steward_erase(struct call *call, const struct record *record, struct err *err)
{
	return end_cell(call, OP_DESTROY, record, err);
}

int steward_inspect(struct activity *activity, struct call *call, const struct record *record,
		    struct err *err)
{
	AUTO_LINK struct link *link = steward_link(call, record, err);
	if (!link)
		return -1;
	struct message answer;
	call_set_stream(call, steward_ask(link, OP_INSPECT, record));
	int status = stream_expect(&answer, call->stream, MSG_DONE, err);
	if (status == 0) {
		activity->exists = wire_u8(&answer.wire);
		activity->awake = wire_u8(&answer.wire);
		activity->processes = wire_u64(&answer.wire);
	}
	call_set_stream(call, NULL);
	return status;
}

int steward_sync_back(struct call *call, const char *sandbox, struct err *err)
{
	struct passage passage = { .idle_ms = MINUTE_MS };
	int status = registry_find(&passage.record, call->broker->registry, sandbox, err);
	if (status > 0) {
		passage.link = steward_link(call, &passage.record, err);
		passage.visit = passage.link ? visit_begin(call, &passage, true, err) : NULL;
		status = passage.visit ? visit_sync(passage.visit, false, err) : -1;
	}
	if (status < 0 && err->kind == ERR_VANISHED)
		status = 0;
	if (passage.visit) {
		struct outcome *outcome = &passage.visit->outcome;
		if (status < 0)
			outcome_fail(outcome, err);
		if (outcome->failure) {
			*err = *outcome->failure;
			status = -1;
		} else if (outcome->deferred) {
			err_set(err, ERR_IO, "a path that the sandbox changed cannot be read here");
			status = err_hint(err, "`sandbox sync` names it; make it readable.");
		}
		call_set(call, "sync", visit_end(passage.visit));
	}
	passage_clear(&passage);
	return status;
}

int steward_stop(struct call *call, const struct record *record, struct err *err)
{
	AUTO_GATE struct gate *gate = gate_enter(call, record->name, err);
	int was_running = gate ? steward_halt(call, record, err) : -1;
	if (was_running < 0 || !record_is_mirrored(record))
		return was_running;
	if (steward_sync_back(call, record->name, err) < 0 &&
	    !json_object_get(call->result, "sync"))
		return -1;
	return steward_halt(call, record, err) < 0 ? -1 : was_running;
}

int steward_forget(struct call *call, const struct record *record, struct err *err)
{
	if (registry_remove(call->broker->registry, record->name, err) < 0)
		return -1;
	return mirror_forget(call->broker, record->name, err);
}

int steward_destroy(struct call *call, const struct record *record, struct err *err)
{
	AUTO_RECORD struct record current = { 0 };
	AUTO_GATE struct gate *gate = gate_enter(call, record->name, err);
	int found = gate ? registry_find(&current, call->broker->registry, record->name, err) : -1;
	if (found <= 0 || current.created_ms != record->created_ms)
		return found < 0 ? -1 : 0;
	return steward_erase(call, record, err) < 0 || steward_forget(call, record, err) < 0 ? -1 :
											       1;
}
