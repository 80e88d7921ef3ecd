/* The gateway's side of backends/diff_protocol.h. */
#pragma once

#include "backends/diff_protocol.h"
#include "broker/mirror/visit.h"

/* Sets the call's `files`, its totals and `skipped`, and unless `counts_only` its `patch`. */
int seed_diff(struct visit *visit, bool counts_only, struct err *err);
/* Replaces `out` with one content. `flaw`, which may be NULL, gets why it is incomplete. */
int seed_diff_receive_content(struct buf *out, struct buf *flaw, struct stream *stream,
			      struct err *err);
