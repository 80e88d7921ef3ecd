#include "base/text.h"
#include "broker/cli/listing.h"
#include "broker/cli/output.h"
#include "broker/cli/rpc.h"

static void render(struct buf *out, const json_t *result)
{
	const json_t *sandboxes = json_object_get(result, "containers");
	if (json_array_size(sandboxes) > 0)
		listing_render(out, sandboxes);
	else
		buf_add_str(out, "No sandboxes. The first tool call makes one.\n");
	bool unrecorded = false, abandoned = false;
	for (size_t i = 0; i < json_array_size(sandboxes); i++) {
		const json_t *sandbox = json_array_get(sandboxes, i);
		const char *state = json_string_value(json_object_get(sandbox, "state"));
		unrecorded = unrecorded || text_equal(state, "unrecorded");
		abandoned = abandoned || text_equal(state, "abandoned");
		if (json_is_string(json_object_get(sandbox, "drift"))) {
			buf_add_str(out, "Drift: ");
			output_add_member(out, sandbox, "drift");
			buf_add_str(out, ".\n");
		}
	}
	if (unrecorded)
		buf_add_str(out,
			    "An unrecorded sandbox is adopted, files intact, at its next use.\n");
	if (abandoned)
		buf_add_str(out, "An abandoned root is never used or deleted, and may hold work; "
				 "--json gives its path.\n");
}

static int run(const struct invocation *invocation, struct err *err)
{
	json_auto_t *params = json_pack("{s:o*}", "remote",
					invocation_has(invocation, "remote") ? json_true() : NULL);
	return rpc_run_and_print(invocation, &(struct rpc){ .method = "list", .params = params },
				 render, err);
}

static const struct option_spec options[] = {
	{ .name = "remote", .help = "Also search the hosts for this owner's unrecorded sandboxes" },
	{ 0 },
};

static const struct example examples[] = {
	{ "See them all", "sandbox list" },
	{ "Find where they are kept", "sandbox list --json | jq -r '.containers[].remoteRoot'" },
	{ 0 },
};

const struct command command_list = {
	.name = "list",
	.usage = "[--remote]",
	.summary = "List the sandboxes",
	.options = options,
	.examples = examples,
	.run = run,
};
