#include "broker/cli/output.h"
#include "broker/cli/rpc.h"
#include "broker/cli/table.h"

struct fact {
	const char *label, *key;
	const char *if_null; /* NULL leaves the line out */
};

static const struct fact session_facts[] = {
	{ "Agent", "agentId", NULL },
	{ "Session", "sessionKey", NULL },
	{ "Main session", "mainSessionKey", NULL },
	{ "Config", "configPath", "none; the defaults apply" },
	{ 0 },
};

static const struct fact sandbox_facts[] = {
	{ "Sandboxed", "sessionIsSandboxed", NULL },
	{ "Because", "reason", NULL },
	{ "Name", "name", NULL },
	{ "Mode", "mode", NULL },
	{ "Scope", "scope", NULL },
	{ "Backend", "backend", NULL },
	{ "Target", "target", NULL },
	{ "Isolation", "isolation", NULL },
	{ "Workspace access", "workspaceAccess", NULL },
	{ "Workspace mode", "workspaceMode", NULL },
	{ "Local workspace", "effectiveHostWorkspaceRoot", NULL },
	{ "Private workspaces", "workspaceRoot", NULL },
	{ "Root on the host", "remoteRoot", "not made yet" },
	{ "Commands start in", "runtimeWorkdir", NULL },
	{ "Drift", "drift", NULL },
	{ 0 },
};

static const struct fact path_facts[] = {
	{ "Path", "path", NULL },	    { "Ignored", "ignored", NULL },
	{ "Protected", "protected", NULL }, { "Rule", "pattern", NULL },
	{ "Because", "reason", NULL },	    { 0 },
};

static void add_facts(struct buf *out, const json_t *object, const struct fact *fact)
{
	AUTO_TABLE struct table table = { .columns = 2, .indent = "  " };
	for (; fact->label; fact++) {
		const json_t *value = json_object_get(object, fact->key);
		bool empty = json_is_string(value) && json_string_length(value) == 0;
		if (!value || empty || (json_is_null(value) && !fact->if_null))
			continue;
		buf_add_str(table_cell(&table), fact->label);
		if (json_is_null(value))
			buf_add_str(table_cell(&table), fact->if_null);
		else if (json_is_boolean(value))
			buf_add_str(table_cell(&table), json_is_true(value) ? "yes" : "no");
		else
			output_add_member(table_cell(&table), object, fact->key);
	}
	table_render(out, &table);
}

/* A row for each item: the members named in `keys`, or with no keys the item itself. */
static void add_list(struct buf *out, const char *title, const json_t *items,
		     const char *const *keys, size_t key_count)
{
	if (json_array_size(items) == 0)
		return;
	AUTO_TABLE struct table table = { .columns = key_count ? key_count : 1, .indent = "  " };
	for (size_t row = 0; row < json_array_size(items); row++) {
		const json_t *item = json_array_get(items, row);
		if (key_count == 0)
			output_add_value(table_cell(&table), item);
		for (size_t column = 0; column < key_count; column++)
			output_add_member(table_cell(&table), item, keys[column]);
	}
	output_add_heading(out, title);
	table_render(out, &table);
}

static void render(struct buf *out, const json_t *result)
{
	static const char *const credential_keys[] = { "name", "source" };
	static const char *const setting_keys[] = { "key", "value", "source" };
	const json_t *sandbox = json_object_get(result, "sandbox");
	output_add_heading(out, "Caller");
	add_facts(out, result, session_facts);
	output_add_heading(out, "Sandbox");
	add_facts(out, sandbox, sandbox_facts);
	add_list(out, "Credentials", json_object_get(sandbox, "credentials"), credential_keys,
		 ARRAY_LEN(credential_keys));
	add_list(out, "Settings", json_object_get(result, "settings"), setting_keys,
		 ARRAY_LEN(setting_keys));
	add_list(out, "To change this", json_object_get(result, "fixIt"), NULL, 0);
}

static void render_path(struct buf *out, const json_t *result)
{
	output_add_heading(out, "Ignore rules");
	add_facts(out, json_object_get(result, "path"), path_facts);
}

static int run(const struct invocation *invocation, struct err *err)
{
	const char *path = invocation_value(invocation, "path");
	json_auto_t *params = path ? rpc_path_params(path) : NULL;
	struct rpc call = { .method = "explain", .params = params };
	return rpc_run_and_print(invocation, &call, path ? render_path : render, err);
}

static const struct option_spec options[] = {
	{ .name = "path",
	  .value = "PATH",
	  .help = "Name the rule that ignores or protects a workspace path" },
	{ 0 },
};

static const struct example examples[] = {
	{ "Ask about one session", "sandbox explain --session review" },
	{ "Ask why a file does not reach the sandbox", "sandbox explain --path .env" },
	{ 0 },
};

const struct command command_explain = {
	.name = "explain",
	.usage = "[--path PATH]",
	.summary = "Show which sandbox and settings apply, and why",
	.details = "It contacts no host and shows no secret.",
	.options = options,
	.examples = examples,
	.run = run,
};
