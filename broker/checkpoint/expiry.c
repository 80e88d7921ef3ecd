/* Removing checkpoints whose time is up, and then the content that no other needs. */
#include "base/clock.h"
#include "base/dir.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "base/thread.h"
#include "broker/checkpoint/catalog.h"

#include <search.h>
#include <stdio.h>

#define KEEP_MS (24 * HOUR_MS * CHECKPOINT_KEEP_DAYS)

struct expiry {
	char *state_dir;
	struct records live;
	struct store store;
	/* Trees of digests in hex. A file may have the very content of a page, so they are apart.
	 */
	void *pages, *files;
};

static int by_text(const void *a, const void *b)
{
	return strcmp(a, b);
}

/* Returns whether it is new to the set. */
static bool mark(void **set, const struct digest *digest)
{
	char name[DIGEST_HEX_SIZE];
	hex_encode(name, digest->bytes, DIGEST_BYTES);
	if (tfind(name, set, by_text))
		return false;
	if (!tsearch(xstrdup(name), set, by_text))
		abort();
	return true;
}

static int mark_content(struct expiry *expiry, const struct checkpoint *checkpoint, struct err *err)
{
	AUTO_BUF struct buf page = { 0 };
	for (struct wire wire = wire_over(buf_span(&checkpoint->pages));
	     wire.left >= DIGEST_BYTES;) {
		struct digest digest;
		wire_raw(&wire, digest.bytes, DIGEST_BYTES);
		if (!mark(&expiry->pages, &digest))
			continue;
		if (store_read(&page, &expiry->store, &digest, err) < 0)
			return err_wrap(err, "checkpoint %s", checkpoint->id);
		for (struct wire entries = wire_over(buf_span(&page));
		     entries.left && !entries.bad;) {
			struct version version = snapshot_next_version(&entries);
			mark(&expiry->files, &version.digest);
		}
	}
	return 0;
}

static bool is_live(const struct expiry *expiry, const char *sandbox)
{
	for (size_t i = 0; i < expiry->live.count; i++)
		if (text_equal(expiry->live.items[i].name, sandbox))
			return true;
	return false;
}

static int expire_sandbox(struct expiry *expiry, const char *sandbox, struct err *err)
{
	int sandboxes_fd = expiry->store.sandboxes_fd;
	AUTO_CATALOG struct catalog catalog = { 0 };
	if (catalog_read(&catalog, &expiry->store, sandbox, err) < 0)
		return -1;
	bool spares_newest = is_live(expiry, sandbox);
	size_t kept = catalog.damaged;
	for (size_t i = 0; i < catalog.count; i++) {
		const struct checkpoint *checkpoint = &catalog.items[i];
		AUTO_FREE char *path = path_join(sandbox, checkpoint->id);
		if ((i > 0 || !spares_newest) && clock_wall_ms() - checkpoint->time_ms > KEEP_MS &&
		    unlinkat(sandboxes_fd, path, 0) == 0)
			continue;
		kept++;
		if (mark_content(expiry, checkpoint, err) < 0)
			return -1;
	}
	return kept > 0 ? 0 : dir_remove_tree(sandboxes_fd, sandbox, err);
}

static int expire_all(struct expiry *expiry, struct err *err)
{
	struct store *store = &expiry->store;
	AUTO_STRV struct strv sandboxes = { 0 }, objects = { 0 }, others = { 0 };
	if (store_open(store, expiry->state_dir, err) < 0)
		return -1;
	if (!store_take_alone(store))
		return 0;
	if (dir_list(&sandboxes, store->sandboxes_fd) < 0 ||
	    dir_list(&objects, store->objects_fd) < 0 || dir_list(&others, store->fd) < 0)
		return err_sys(err, "cannot list the checkpoints");
	for (size_t i = 0; i < others.count; i++)
		if (text_starts_with(others.items[i], STORE_INCOMING) &&
		    dir_remove_tree(store->fd, others.items[i], err) < 0)
			return -1;
	for (size_t i = 0; i < sandboxes.count; i++)
		if (expire_sandbox(expiry, sandboxes.items[i], err) < 0)
			return -1;
	for (size_t i = 0; i < objects.count; i++)
		if (!tfind(objects.items[i], &expiry->pages, by_text) &&
		    !tfind(objects.items[i], &expiry->files, by_text))
			unlinkat(store->objects_fd, objects.items[i], 0);
	return 0;
}

static void expiry_free(struct expiry *expiry)
{
	store_close(&expiry->store);
	tdestroy(expiry->pages, free);
	tdestroy(expiry->files, free);
	records_clear(&expiry->live);
	free(expiry->state_dir);
	free(expiry);
}

static void *run(void *expiry)
{
	struct err err;
	if (expire_all(expiry, &err) < 0)
		fprintf(stderr, "sandbox-daemon: expiring checkpoints: %s\n", err.msg);
	expiry_free(expiry);
	return NULL;
}

void checkpoint_expire(const struct broker *broker)
{
	struct err err;
	if (faccessat(broker->state_fd, STORE_FOLDER, F_OK, 0) < 0)
		return;
	struct expiry *expiry = xmalloc(sizeof(*expiry));
	*expiry = (struct expiry){ xstrdup(broker->state_dir), .store = STORE_CLOSED };
	if (registry_list(&expiry->live, broker->registry, &err) == 0 &&
	    thread_start(run, expiry, &err) == 0)
		return;
	fprintf(stderr, "sandbox-daemon: expiring checkpoints: %s\n", err.msg);
	expiry_free(expiry);
}
