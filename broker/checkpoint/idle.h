/* Checkpoints remote-mode sandboxes that have changed, once their calls pause. Thread-safe. */
#pragma once

#include "broker/call.h"

struct idle_saver *idle_saver_new(struct broker *broker);
/* Cuts off a save that is under way, and drops those that are not yet due. */
void idle_saver_free(struct idle_saver *saver);

/* At the end of a call: starts the wait anew for the sandbox that it has reached, if any. */
void idle_saver_note(struct idle_saver *saver, const struct call *call);
