#include "broker/bridge/stranded.h"

#include "base/text.h"
#include "broker/bridge/steward.h"
#include "broker/checkpoint/catalog.h"

#include <time.h>

int stranded_abandon(struct call *call, const struct record *record, const char *new_host,
		     struct err *err)
{
	struct registry *registry = call->broker->registry;
	bool read_only = text_equal(record->access, workspace_access_name(ACCESS_RO));
	AUTO_FREE char *warning = xasprintf(
		"this sandbox's host is down (%s), so it was seeded again on %s. Left behind in %s "
		"on %s: %s, commits that were not fetched, ignored files, its home folder and its "
		"processes. `sandbox list --remote` finds that root once the host is back",
		err->msg, new_host, record->remote_root, record->host,
		read_only ? "its private workspace" : "changes that had not been synced");
	/* In this order, no crash lets the old root be used again or go unmentioned. */
	if (registry_note_stray(registry, record->name, record->host, true, err) < 0 ||
	    registry_leave_note(registry, record->name, warning, err) < 0)
		return -1;
	return steward_forget(call, record, err);
}

int stranded_explain(struct call *call, const struct record *record, struct err *err)
{
	struct err unreadable;
	AUTO_STORE struct store store = STORE_CLOSED;
	AUTO_CATALOG struct catalog catalog = { 0 };
	AUTO_FREE char *forget =
		xasprintf("sandbox recreate --session %s --forget --force", record->name);
	if (store_open(&store, call->broker->state_dir, &unreadable) < 0 ||
	    catalog_read(&catalog, &store, record->name, &unreadable) < 0)
		return err_wrap(err, "this sandbox's host is down, and %s", unreadable.msg);
	const struct checkpoint *last = catalog_newest_of(&catalog, record);
	if (!last) {
		err_wrap(err, "this sandbox's host is down, and it has no checkpoint");
		return err_hint(err,
				"Wait for the host, or start afresh on another with `%s`. Its work "
				"then stays on the old host.",
				forget);
	}
	char when[sizeof("2000-01-01 00:00 UTC")] = "";
	struct tm parts;
	if (gmtime_r(&(time_t){ last->time_ms / 1000 }, &parts))
		strftime(when, sizeof(when), "%Y-%m-%d %H:%M UTC", &parts);
	AUTO_FREE char *restore = checkpoint_restore_command(record, last->id);
	AUTO_FREE char *advice = xasprintf(
		"Wait for the host, or restore that on another with `%s` and then `%s`. Later work "
		"and ignored files then stay on the old host.",
		forget, restore);
	err_wrap(err, "this sandbox's host is down, and its last checkpoint is %s of %s", last->id,
		 when);
	/* A long session key would cut the command short. */
	if (strlen(advice) < sizeof(err->hint))
		return err_hint(err, "%s", advice);
	call_notice(call, "%s", advice);
	return err_hint(err, "Wait for the host, or run `%s`, which prints how to restore it.",
			forget);
}
