/* The daemon's half of a turn's start. These need the mirror's lock. */
#pragma once

#include "broker/mirror/visit.h"

/* Refreshes the replica, and returns a new stream to a cell that is in step with it, or NULL. */
struct stream *push_open(struct visit *visit, bool thorough, struct err *err);
/* Sends MSG_TURN and what the cell has yet to hear; local changes only `with_changes`. */
int push_send(struct visit *visit, struct stream *stream, enum turn_flag flags, bool with_changes,
	      struct err *err);
