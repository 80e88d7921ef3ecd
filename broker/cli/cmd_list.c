#include "broker/cli/listing.h"
#include "broker/cli/rpc.h"

static void render(struct buf *out, const json_t *result)
{
	const json_t *sandboxes = json_object_get(result, "containers");
	if (json_array_size(sandboxes) > 0)
		listing_render(out, sandboxes);
	else
		buf_add_str(out, "No sandboxes. The first tool call makes one.\n");
}

static int run(const struct invocation *invocation, struct err *err)
{
	return rpc_run_and_print(invocation, &(struct rpc){ .method = "list" }, render, err);
}

static const struct example examples[] = {
	{ "See them all", "sandbox list" },
	{ "Find where they are kept", "sandbox list --json | jq -r '.containers[].remoteRoot'" },
	{ 0 },
};

const struct command command_list = {
	.name = "list",
	.summary = "List the sandboxes",
	.examples = examples,
	.run = run,
};
