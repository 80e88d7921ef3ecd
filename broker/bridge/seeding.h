/* Sending a new sandbox its first copy of the workspace, less what the rules leave out. */
#pragma once

#include "broker/mirror/options.h"
#include "broker/registry.h"

/* On the call's stream. For a mirror it also leaves the index that the first turn starts from. */
int seeding_send(struct call *call, const struct record *record, const struct workspace *workspace,
		 struct err *err);
