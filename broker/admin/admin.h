/* The methods that look after sandboxes rather than work in them. */
#pragma once

#include "broker/call.h"
#include "broker/registry.h"

int admin_list(struct call *call, struct err *err);
int admin_explain(struct call *call, struct err *err);
int admin_recreate(struct call *call, struct err *err);
int admin_stop(struct call *call, struct err *err);

/* What the registry knows of a sandbox, as `list` shows it. */
json_t *admin_describe(const struct record *record);
