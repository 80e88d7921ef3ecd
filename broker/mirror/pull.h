/* Bringing a report's changes into the local folder. Needs the mirror's lock. */
#pragma once

#include "broker/mirror/visit.h"

enum pull_result {
	PULL_FAILED = -1, /* the report could not be read to its end */
	PULL_DONE,
	PULL_AGAIN, /* another turn would bring more */
};

/* Takes what follows MSG_REPORT. A file that fails is noted in the outcome, and offered again. */
enum pull_result pull_changes(struct visit *visit, struct stream *stream, struct err *err);
/* As pull_changes(), but only appends to a dry run's plan. */
int pull_plan(json_t *plan, struct visit *visit, struct stream *stream, struct err *err);
/*
 * After a push of `sent` changes that takes nothing back: corrects the bases, and lists what did
 * not hold. Unless `is_retry`, it asks for another turn if a shortcut may have been the cause.
 */
enum pull_result pull_bases(struct strv *refused, struct visit *visit, struct stream *stream,
			    size_t sent, bool is_retry, struct err *err);
/* Appends one step to a plan. reason may be NULL. */
void plan_add(json_t *plan, const char *path, const char *direction, const char *action,
	      const char *reason);
const char *plan_action(const struct version *base, const struct version *now);
