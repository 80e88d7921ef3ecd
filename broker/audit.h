/* The audit log, <state>/audit.log: one JSON object a line, readable by its owner alone. */
#pragma once

#include "broker/call.h"

#define AUDIT_LOG "audit.log"

/*
 * Appends what is known of every resolved call (time, method, agent, session) and the members of
 * `details`. The line is on disk when this returns 0.
 */
int audit_record(const struct call *call, json_t *details, struct err *err);
