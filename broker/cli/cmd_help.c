#include "broker/cli/help.h"
#include "broker/cli/invocation.h"

static int run(const struct invocation *invocation, struct err *err)
{
	if (invocation->operands.count == 0)
		return help_print(NULL, err);
	const struct command *command = command_find(invocation->operands.items[0], err);
	return command ? help_print(command, err) : WRONG_USAGE;
}

static const struct example examples[] = {
	{ "Learn about exec", "sandbox help exec" },
	{ 0 },
};

const struct command command_help = {
	.name = "help",
	.usage = "[COMMAND]",
	.summary = "Show how to use a command",
	.examples = examples,
	.max_operands = 1,
	.run = run,
};
