#include "base/text.h"
#include "broker/admin/admin.h"
#include "broker/bridge/steward.h"
#include "broker/params.h"
#include "broker/scope.h"

#include <strings.h>

struct selection {
	bool all, dry_run, discard, by_names;
	const char *agent, *session;
	/* The sandbox that the session's next call would use, if the config can tell. */
	struct record of_session;
	struct strv names;
};

static void selection_clear(struct selection *selection)
{
	record_clear(&selection->of_session);
	strv_clear(&selection->names);
}

static int read_selection(struct selection *selection, struct call *call, struct err *err)
{
	const json_t *params = call->params;
	int has_names = param_list(&selection->names, params, "names", err);
	if (has_names < 0 || param_bool(&selection->all, params, "all", err) < 0 ||
	    param_bool(&selection->dry_run, params, "dryRun", err) < 0 ||
	    param_bool(&selection->discard, params, "discard", err) < 0 ||
	    param_string(&selection->agent, params, "agent", err) < 0 ||
	    param_string(&selection->session, params, "session", err) < 0 ||
	    call_load_config(call, err) < 0)
		return -1;
	selection->by_names = has_names;
	if (selection->all + !!selection->agent + !!selection->session != 1) {
		err_set(err, ERR_INVALID, "recreate takes exactly one of all, agent and session");
		return err_hint(err, "`sandbox list` shows what there is to choose from.");
	}
	if (selection->session && !*selection->session)
		return param_wrong("session", "a session key or a scope key, not empty", err);
	/* A scope key, or a session of an agent that has left the config, does not resolve. */
	struct err ignored;
	if (selection->session && call_resolve(call, &ignored) == 0)
		scope_describe(&selection->of_session, call->settings, call->broker->registry,
			       &ignored);
	return 0;
}

static bool is_selected(const struct selection *selection, const struct record *record)
{
	if (!record->sandboxed ||
	    (selection->by_names && !strv_has(&selection->names, record->name)))
		return false;
	if (selection->agent)
		return !text_equal(record->scope, "shared") &&
		       strcasecmp(record->agent_id, selection->agent) == 0;
	return selection->all || text_equal(record->scope_key, selection->session) ||
	       text_equal(record->name, selection->session) ||
	       text_equal(record->name, selection->of_session.name);
}

int admin_recreate(struct call *call, struct err *err)
{
	__attribute__((cleanup(selection_clear))) struct selection selection = { 0 };
	AUTO_RECORDS struct records records = { 0 };
	if (read_selection(&selection, call, err) < 0 ||
	    registry_list(&records, call->broker->registry, err) < 0)
		return -1;

	json_t *matches = json_array(), *removed = json_array(), *failed = json_array();
	call_set(call, "sandboxes", matches);
	call_set(call, "removed", removed);
	call_set(call, "failed", failed);
	for (size_t i = 0; i < records.count; i++) {
		const struct record *record = &records.items[i];
		if (!is_selected(&selection, record))
			continue;
		json_array_append_new(matches, admin_describe(record));
		if (selection.dry_run)
			continue;
		if (call_check_cancelled(call, err) == 0 &&
		    (selection.discard ? steward_destroy : steward_retire)(call, record, err) >= 0)
			json_array_append_new(removed, json_string(record->name));
		else
			json_array_append_new(failed,
					      json_pack("{s:s,s:o,s:o}", "name", record->name,
							"message", json_text_or_null(err->msg),
							"hint", json_text_or_null(err->hint)));
	}
	return 0;
}
