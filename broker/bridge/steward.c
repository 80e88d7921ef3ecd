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
	bool in_place = text_equal(record->workspace_mode, RECORD_IN_PLACE) &&
			text_equal(record->access, "rw");
	if (op == OP_INSPECT)
		wire_put_str(&request, in_place ? record->workspace : "");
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

/* A root that has vanished has nothing left to bring back. */
static int sync_back(struct call *call, const char *sandbox, struct err *err)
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
	int was_running = gate ? end_cell(call, OP_STOP, record, err) : -1;
	if (was_running < 0 || !record_is_mirrored(record))
		return was_running;
	if (sync_back(call, record->name, err) < 0 && !json_object_get(call->result, "sync"))
		return -1;
	return end_cell(call, OP_STOP, record, err) < 0 ? -1 : was_running;
}

static int destroy(struct call *call, const struct record *record, bool saves, struct err *err)
{
	AUTO_RECORD struct record current = { 0 };
	AUTO_GATE struct gate *gate = gate_enter(call, record->name, err);
	int found = gate ? registry_find(&current, call->broker->registry, record->name, err) : -1;
	if (found <= 0 || current.created_ms != record->created_ms)
		return found < 0 ? -1 : 0;
	if (saves && end_cell(call, OP_STOP, record, err) < 0)
		return -1;
	if (saves && sync_back(call, record->name, err) < 0) {
		err_wrap(err, "its changes have not all come back");
		return err_hint(err, "%s Or pass --discard to delete them.", err->hint);
	}
	if (end_cell(call, OP_DESTROY, record, err) < 0 ||
	    registry_remove(call->broker->registry, record->name, err) < 0 ||
	    mirror_forget(call->broker, record->name, err) < 0)
		return -1;
	return 1;
}

int steward_destroy(struct call *call, const struct record *record, struct err *err)
{
	return destroy(call, record, false, err);
}

int steward_retire(struct call *call, const struct record *record, struct err *err)
{
	return destroy(call, record, record_is_mirrored(record), err);
}
