/* An MCP server on stdio, which is one more client of the daemon. */
#pragma once

#include "broker/cli/invocation.h"

/* Serves until its input ends and what was asked has been answered. */
int mcp_serve(const struct invocation *invocation, struct err *err);
