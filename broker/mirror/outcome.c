#include "broker/mirror/outcome.h"

#include <limits.h>

#define MAX_REMARKS 200

void remarks_add(struct remarks *remarks, const char *path, const char *reason)
{
	if (!remarks->list)
		remarks->list = json_array();
	json_auto_t *remark = json_object();
	json_set_name(remark, "path", (struct span){ path, strnlen(path, PATH_MAX) });
	json_object_set_new(remark, "reason",
			    json_text((struct span){ reason, strnlen(reason, KIB) }));
	/* A call can take several turns, each of which meets the same obstacle. */
	for (size_t i = 0; i < json_array_size(remarks->list); i++)
		if (json_equal(json_array_get(remarks->list, i), remark))
			return;
	if (remarks->count++ < MAX_REMARKS)
		json_array_append(remarks->list, remark);
}

void outcome_fail(struct outcome *outcome, const struct err *err)
{
	if (outcome->failure)
		return;
	outcome->failure = xmalloc(sizeof(*err));
	*outcome->failure = *err;
}

static json_t *list_of(const struct remarks *remarks)
{
	return remarks->list ? json_incref(remarks->list) : json_array();
}

json_t *outcome_to_json(const struct outcome *outcome)
{
	const struct err *failure = outcome->failure;
	return json_pack(
		"{s:I,s:I,s:I,s:o,s:I,s:o,s:I,s:o,s:o,s:o}", "pushed", (json_int_t)outcome->pushed,
		"pulled", (json_int_t)outcome->pulled, "deleted", (json_int_t)outcome->deleted,
		"conflicts", list_of(&outcome->conflicts), "conflictCount",
		(json_int_t)outcome->conflicts.count, "skipped", list_of(&outcome->skipped),
		"skippedCount", (json_int_t)outcome->skipped.count, "turn",
		outcome->turn ? json_integer(outcome->turn) : json_null(), "error",
		json_text_or_null(failure ? failure->msg : NULL), "errorHint",
		json_text_or_null(failure ? failure->hint : NULL));
}

void outcome_clear(struct outcome *outcome)
{
	json_decref(outcome->conflicts.list);
	json_decref(outcome->skipped.list);
	free(outcome->failure);
}
