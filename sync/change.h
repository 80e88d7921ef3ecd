/* What one side has to tell the other, in the order in which it can be carried out. */
#pragma once

#include "base/wire.h"
#include "sync/entry.h"
#include "sync/replica.h"

struct change {
	char *path;
	/* Equal if the sender only has the base to tell. */
	struct version base, now;
	uint64_t size;
	/* A path at which the receiver should already have this content, or NULL. Borrowed. */
	const char *twin;
	/* Neither a twin nor a delta may be used. */
	bool whole;
};

struct changes {
	struct change *items;
	size_t count;
};

void changes_clear(struct changes *changes);

#define AUTO_CHANGES __attribute__((cleanup(changes_clear)))

enum plan_flag {
	PLAN_UNSETTLED = 1,  /* also items whose base alone must be told */
	PLAN_RULE_FILES = 2, /* only files that hold ignore rules */
	PLAN_NO_OTHERS = 4,  /* with PLAN_UNSETTLED: only those */
};

/*
 * Lists what differs from the base, hashing as needed. Folders come before their content, and
 * deletions last and deepest first, so that a renamed file is still there to be copied.
 */
void changes_plan(struct changes *changes, struct replica *replica, enum plan_flag flags);
/* Without hashing: the number and size of the files that are certainly changes. */
void changes_estimate(uint64_t *files, uint64_t *bytes, const struct replica *replica);

struct version version_of_entry(const struct entry *entry);
void version_put(struct buf *out, const struct version *version);
/* Marks the wire bad for a kind that does not sync. */
struct version version_get(struct wire *wire);
