/*
 * A sandbox whose host, one of several, is down, or whose place has gone. `err` comes in with the
 * cause.
 */
#pragma once

#include "broker/call.h"
#include "broker/registry.h"

/*
 * Gives up a mirror's root and drops its record, with a warning for its next call. The caller holds
 * the gate.
 */
int stranded_abandon(struct call *call, const struct record *record, const char *new_host,
		     struct err *err);
/* Adds a remote-mode sandbox's last checkpoint, and how to restore it elsewhere. Returns -1. */
int stranded_explain(struct call *call, const struct record *record, struct err *err);
/* The same for one that has vanished. */
int stranded_explain_loss(struct call *call, const struct record *record, struct err *err);
