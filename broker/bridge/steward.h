/* Asking about a recorded sandbox on the host where it was made, whatever the config says now. */
#pragma once

#include "broker/bridge/link.h"
#include "broker/call.h"
#include "broker/registry.h"

/* A link to the record's host, for the caller to unref. */
struct link *steward_link(struct call *call, const struct record *record, struct err *err);
/* Sends OP_INSPECT, OP_STOP or OP_DESTROY. The caller closes the stream, which holds the answer. */
struct stream *steward_ask(struct link *link, enum message_type op, const struct record *record);

/*
 * Ends the sandbox's processes, and then brings back what a mirror has yet to; its `sync` goes
 * into the result. Returns whether the cell was running, or -1.
 */
int steward_stop(struct call *call, const struct record *record, struct err *err);
/*
 * Ends its processes, deletes its root and then its record. Returns 1, or 0 if that sandbox has
 * been removed already.
 */
int steward_destroy(struct call *call, const struct record *record, struct err *err);
/* As steward_destroy(), but fails first unless all of a mirror's changes have come back. */
int steward_retire(struct call *call, const struct record *record, struct err *err);
