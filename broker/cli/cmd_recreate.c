#include "broker/cli/input.h"
#include "broker/cli/listing.h"
#include "broker/cli/output.h"
#include "broker/cli/rpc.h"

#include <strings.h>
#include <unistd.h>

#define NO_MATCH "No sandbox matches.\n"

static void render_plan(struct buf *out, const json_t *result)
{
	const json_t *sandboxes = json_object_get(result, "sandboxes");
	if (json_array_size(sandboxes) == 0) {
		buf_add_str(out, NO_MATCH);
		return;
	}
	listing_render(out, sandboxes);
	buf_add_str(out,
		    "\nRecreating deletes these sandboxes' files on their hosts, with any work "
		    "that exists\nonly there. Your local workspace is left alone.\n");
}

static void render_removed(struct buf *out, const json_t *result)
{
	const json_t *removed = json_object_get(result, "removed");
	if (json_array_size(json_object_get(result, "sandboxes")) == 0)
		buf_add_str(out, NO_MATCH);
	for (size_t i = 0; i < json_array_size(removed); i++) {
		buf_add_str(out, "Removed ");
		output_add_value(out, json_array_get(removed, i));
		buf_add_str(out, "; its next use starts afresh.\n");
	}
}

static const char *text_member(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));
	return text ? text : "";
}

static void show_failures(const json_t *failed)
{
	for (size_t i = 0; i < json_array_size(failed); i++) {
		const json_t *item = json_array_get(failed, i);
		struct err failure;
		err_set(&failure, ERR_IO, "cannot remove %s: %s", text_member(item, "name"),
			text_member(item, "message"));
		err_hint(&failure, "%s", text_member(item, "hint"));
		output_error(&failure);
	}
}

static json_t *call_recreate(const struct invocation *invocation, json_t *params, bool dry_run,
			     struct err *err)
{
	json_object_set_new(params, "dryRun", json_boolean(dry_run));
	json_object_set_new(params, "discard", json_boolean(invocation_has(invocation, "discard")));
	return rpc_run(invocation, &(struct rpc){ .method = "recreate", .params = params }, err);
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
	json_auto_t *plan = call_recreate(invocation, params, true, err);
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

static json_t *selection(const struct invocation *invocation)
{
	const char *agent = invocation_value(invocation, "agent");
	const char *session = invocation_value(invocation, "session");
	return json_pack("{s:o*,s:o*,s:o*}", "all",
			 invocation_has(invocation, "all") ? json_true() : NULL, "agent",
			 agent ? json_bytes(span_of(agent)) : NULL, "session",
			 session ? json_bytes(span_of(session)) : NULL);
}

static int run(const struct invocation *invocation, struct err *err)
{
	json_auto_t *params = selection(invocation);
	if (json_object_size(params) != 1)
		return invocation_misuse(
			invocation, err,
			"recreate takes exactly one of --all, --agent and --session");

	bool dry_run = invocation_has(invocation, "dry-run");
	if (!dry_run && !invocation_has(invocation, "force")) {
		if (!isatty(STDIN_FILENO) || !isatty(STDERR_FILENO)) {
			err_set(err, ERR_INVALID,
				"recreate deletes files, and there is no terminal to ask on");
			err_hint(err,
				 "Add --force to go ahead, or --dry-run to see what would go.");
			return WRONG_USAGE;
		}
		int confirmed = ask_first(invocation, params, err);
		if (confirmed < 0)
			return -1;
		dry_run = confirmed == 0;
	}

	json_auto_t *result = call_recreate(invocation, params, dry_run, err);
	if (!result ||
	    rpc_print(invocation, result, dry_run ? render_plan : render_removed, err) < 0)
		return -1;
	const json_t *failed = json_object_get(result, "failed");
	show_failures(failed);
	return json_array_size(failed) > 0 ? EXIT_FAILURE : 0;
}

static const struct option_spec options[] = {
	{ .name = "all", .help = "Select every sandbox" },
	{ .name = "force", .help = "Do not ask" },
	{ .name = "discard", .help = "Delete a mirror even if its changes cannot be brought back" },
	{ .name = "dry-run", .help = "Only show what would be deleted" },
	{ 0 },
};

static const struct example examples[] = {
	{ "Start one session over", "sandbox recreate --session review" },
	{ "Delete them all, from a script", "sandbox recreate --all --force" },
	{ 0 },
};

const struct command command_recreate = {
	.name = "recreate",
	.usage = "(--all | --agent ID | --session KEY) [--force] [--dry-run] [--discard]",
	.summary = "Delete sandboxes, so that their next use starts afresh",
	.details = "Their processes are ended and their files on the host deleted. It asks first; "
		   "with\n"
		   "no terminal it needs --force.",
	.options = options,
	.examples = examples,
	.run = run,
};
