/*
 * An up-to-date, hashed picture of the sandbox's workspace, by the sandbox's own .gitignore and
 * .sandboxignore files. What the seed put there always counts. It costs a stat walk and the hashing
 * of what has changed. A cell has one, which one request holds at a time.
 */
#pragma once

#include "backends/worker/cell/place.h"
#include "sync/replica.h"

struct inventory;

enum inventory_part {
	INVENTORY_FILES,
	INVENTORY_GIT, /* what is in the top-level .git, which has no seed and no rules */
	INVENTORY_PART_COUNT
};

/* Valid during the visit. */
struct inventory_entry {
	const char *path; /* from the top of its part */
	/* KIND_ABSENT where there is nothing. `now` may be a kind that fails kind_syncs(). */
	struct version seed, now;
	uint64_t size; /* of `now` */
};

typedef int inventory_visitor(void *context, const struct inventory_entry *entry, struct err *err);

/* Waits for the lock and brings INVENTORY_FILES up to date. NULL on failure. */
struct inventory *inventory_take(const struct place *place, struct err *err);
/* Brings INVENTORY_GIT up to date too. Without a .git folder it is empty. */
int inventory_refresh_git(struct inventory *inventory, struct err *err);
/* NULL is allowed. */
void inventory_release(struct inventory *inventory);

/*
 * Visits, in tree order, all that is there now or was seeded, but nothing inside an ignored folder.
 * The visitor may return -1 to stop.
 */
int inventory_visit(struct inventory *inventory, enum inventory_part part, inventory_visitor *visit,
		    void *context, struct err *err);
/* Borrowed until the release. Its root_fd is the part's folder, or -1 if there is none. */
struct replica *inventory_replica(struct inventory *inventory, enum inventory_part part);

static inline void inventory_drop(struct inventory **inventory)
{
	inventory_release(*inventory);
}

#define AUTO_INVENTORY __attribute__((cleanup(inventory_drop)))
