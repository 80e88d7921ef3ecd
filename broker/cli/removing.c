#include "broker/cli/removing.h"

#include "broker/cli/input.h"
#include "broker/cli/listing.h"
#include "broker/cli/output.h"
#include "broker/cli/rpc.h"

#include <strings.h>
#include <unistd.h>

#define NO_MATCH "No sandbox matches.\n"

static void add_line(struct buf *out, const char *title, const json_t *sandbox, const char *key)
{
	if (!json_is_string(json_object_get(sandbox, key)))
		return;
	buf_printf(out, "  %s: ", title);
	output_add_member(out, sandbox, key);
	buf_add_char(out, '\n');
}

static void add_details(struct buf *out, const json_t *sandbox)
{
	const json_t *unsaved = json_object_get(sandbox, "unsaved");
	add_line(out, "Why", sandbox, "reason");
	listing_add_paths(out, "  Changed only in the sandbox",
			  json_object_get(unsaved, "changed"));
	if (json_is_true(json_object_get(unsaved, "git")))
		buf_add_str(out, "  Its git repository has changed.\n");
	listing_add_paths(out, "  Ignored, so not saved", json_object_get(unsaved, "ignored"));
	listing_add_paths(out, "  Sockets, FIFOs or devices, so not saved",
			  json_object_get(unsaved, "skipped"));
	listing_add_paths(out, "  Unreadable, so not saved, and deleted only with --discard",
			  json_object_get(unsaved, "unreadable"));
	add_line(out, "Discarded", sandbox, "discarded");
	add_line(out, "Saved as checkpoint", sandbox, "checkpoint");
	add_line(out, "Nothing new was saved; its last checkpoint", sandbox, "earlierCheckpoint");
	add_line(out, "To get it back", sandbox, "restoreCommand");
}

static void render_plan(struct buf *out, const json_t *result)
{
	const json_t *sandboxes = json_object_get(result, "sandboxes");
	if (json_array_size(sandboxes) == 0) {
		buf_add_str(out, NO_MATCH);
		return;
	}
	listing_render(out, sandboxes);
	for (size_t i = 0; i < json_array_size(sandboxes); i++) {
		AUTO_BUF struct buf details = { 0 };
		add_details(&details, json_array_get(sandboxes, i));
		if (details.len == 0)
			continue;
		buf_add_char(out, '\n');
		output_add_member(out, json_array_get(sandboxes, i), "name");
		buf_printf(out, "\n%s", details.data);
	}
	buf_add_str(
		out,
		"\nThis saves a checkpoint of their files and commits, then deletes these\n"
		"sandboxes from their hosts. Ignored files, and all outside the workspace, are not "
		"saved.\n");
}

static void add_removed(struct buf *out, const json_t *name, const json_t *sandbox)
{
	bool forgotten = json_object_get(sandbox, "forgotten");
	buf_add_str(out, forgotten ? "Forgot " : "Removed ");
	output_add_value(out, name);
	buf_add_str(out, forgotten ? "; nothing was saved or deleted.\n" :
				     "; its next use starts afresh.\n");
	add_details(out, sandbox);
	add_line(out, "Out of reach", sandbox, "forgotten");
	if (forgotten)
		add_line(out, "Left on its host", sandbox, "remoteRoot");
}

static void render_removed(struct buf *out, const json_t *result)
{
	const json_t *sandboxes = json_object_get(result, "sandboxes");
	const json_t *removed = json_object_get(result, "removed");
	if (json_array_size(sandboxes) == 0)
		buf_add_str(out, NO_MATCH);
	/* Both lists are in the same order. */
	for (size_t i = 0, row = 0; i < json_array_size(removed); i++) {
		const json_t *name = json_array_get(removed, i), *sandbox;
		while ((sandbox = json_array_get(sandboxes, row)) &&
		       !json_equal(json_object_get(sandbox, "name"), name))
			row++;
		add_removed(out, name, sandbox);
	}
}

static void show_failures(const json_t *failed)
{
	for (size_t i = 0; i < json_array_size(failed); i++) {
		const json_t *item = json_array_get(failed, i);
		struct err failure;
		err_set(&failure, ERR_IO, "cannot remove %s: %s", json_str(item, "name"),
			json_str(item, "message"));
		err_hint(&failure, "%s", json_str(item, "hint"));
		output_error(&failure);
	}
}

static json_t *call_method(const struct invocation *invocation, json_t *params, bool dry_run,
			   struct err *err)
{
	json_object_set_new(params, "dryRun", json_boolean(dry_run));
	json_object_set_new(params, "discard", json_boolean(invocation_has(invocation, "discard")));
	json_object_set_new(params, "forget", json_boolean(invocation_has(invocation, "forget")));
	return rpc_run(invocation,
		       &(struct rpc){ .method = invocation->command->name, .params = params }, err);
}

static bool confirm(const json_t *plan)
{
	AUTO_BUF struct buf question = { 0 };
	render_plan(&question, plan);
	buf_add_str(&question, "Delete them? [y/N] ");
	output_aside(buf_span(&question));

	char reply[256] = "";
	if (input_read(reply, sizeof(reply) - 1) <= 0)
		output_aside(span_of("\n"));
	reply[strcspn(reply, "\r\n")] = '\0';
	return strcasecmp(reply, "y") == 0 || strcasecmp(reply, "yes") == 0;
}

/*
 * Returns 1 to go ahead and 0 if nothing matches. Narrows params to the sandboxes that were shown,
 * which spares any made while the question stood.
 */
static int ask_first(const struct invocation *invocation, json_t *params, struct err *err)
{
	json_auto_t *plan = call_method(invocation, params, true, err);
	if (!plan)
		return -1;
	const json_t *sandboxes = json_object_get(plan, "sandboxes");
	if (json_array_size(sandboxes) > 0 && !confirm(plan)) {
		err_set(err, ERR_CANCELLED, "nothing was deleted");
		return err_hint(err, "Answer y to go ahead.");
	}
	json_t *names = json_array();
	for (size_t i = 0; i < json_array_size(sandboxes); i++)
		json_array_append(names, json_object_get(json_array_get(sandboxes, i), "name"));
	json_object_set_new(params, "names", names);
	return json_array_size(sandboxes) > 0;
}

int removing_run(const struct invocation *invocation, json_t *params, struct err *err)
{
	bool dry_run = invocation_has(invocation, "dry-run");
	if (!dry_run && !invocation_has(invocation, "force")) {
		if (!isatty(STDIN_FILENO) || !isatty(STDERR_FILENO)) {
			err_set(err, ERR_INVALID,
				"%s deletes files, and there is no terminal to ask on",
				invocation->command->name);
			err_hint(err,
				 "Add --force to go ahead, or --dry-run to see what would go.");
			return WRONG_USAGE;
		}
		int confirmed = ask_first(invocation, params, err);
		if (confirmed < 0)
			return -1;
		dry_run = confirmed == 0;
	}

	json_auto_t *result = call_method(invocation, params, dry_run, err);
	if (!result ||
	    rpc_print(invocation, result, dry_run ? render_plan : render_removed, err) < 0)
		return -1;
	const json_t *failed = json_object_get(result, "failed");
	show_failures(failed);
	return json_array_size(failed) > 0 ? EXIT_FAILURE : 0;
}
