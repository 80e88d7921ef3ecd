/*
 * A checkpoint's page. What is taken is a tree with nothing below a link, and can be paged again.
 */
#include "sync/snapshot.h"
#include "base/path.h"
#include "tests/fuzz/fuzz.h"

static bool has_folder(const struct snapshot *snapshot, size_t before, const char *path)
{
	for (size_t i = 0; i < before; i++)
		if (strcmp(snapshot->entries[i].path, path) == 0)
			return snapshot->entries[i].version.kind == KIND_FOLDER;
	return !*path;
}

static void never_differs(void *context, const struct snapshot_entry *from,
			  const struct snapshot_entry *to)
{
	(void)context;
	REQUIRE(!from && !to);
}

static void fuzz(struct span input)
{
	AUTO_SNAPSHOT struct snapshot snapshot = { 0 }, again = { 0 };
	struct err err;
	if (snapshot_take_page(&snapshot, input, &err) < 0)
		require_explained(&err);
	for (size_t i = 0; i < snapshot.count; i++) {
		AUTO_FREE char *parent = path_parent(snapshot.entries[i].path);
		REQUIRE(path_is_plain(snapshot.entries[i].path) &&
			has_folder(&snapshot, i, parent));
		snapshot_git_part(snapshot.entries[i].path);
	}
	AUTO_BUF struct buf page = { 0 };
	for (size_t next = 0; snapshot_next_page(&page, &next, &snapshot);)
		REQUIRE(snapshot_take_page(&again, buf_span(&page), &err) == 0);
	snapshot_compare(&snapshot, &again, never_differs, NULL);
}
