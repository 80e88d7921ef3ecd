/* The parts of `explain` beside its account of the sandbox. The call must be resolved. */
#pragma once

#include "broker/call.h"

/* Every setting that has a value, with its key and where it comes from; never a secret. */
json_t *explain_settings(const struct settings *settings);
/* "<file>:<line>", "flag" or "default". */
json_t *explain_origin(const struct origin *origin);
/* Adds the tool policy, the elevated gates and the keys to change, to the result and `sandbox`. */
int explain_policy(json_t *sandbox, struct call *call, struct err *err);

json_t *explain_list(const struct strv *list);
