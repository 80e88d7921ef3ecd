#include "sync/change.h"

#include "base/path.h"
#include "sync/ignore.h"
#include "sync/scan.h"

/* Smaller files are sent again rather than looked for under another name. */
#define TWIN_MIN_BYTES 256

struct version version_of_entry(const struct entry *entry)
{
	if (entry->kind == ENTRY_FOLDER)
		return (struct version){ .kind = KIND_FOLDER };
	uint8_t kind = entry->mode & S_IXUSR ? KIND_PROGRAM : KIND_FILE;
	if (entry->kind == ENTRY_SYMLINK)
		kind = KIND_SYMLINK;
	return (struct version){ kind, entry->digest };
}

void version_put(struct buf *out, const struct version *version)
{
	wire_put_u8(out, version->kind);
	if (kind_has_content(version->kind))
		buf_add(out, version->digest.bytes, DIGEST_BYTES);
}

struct version version_get(struct wire *wire)
{
	struct version version = { .kind = wire_u8(wire) };
	wire->bad = wire->bad || !kind_syncs(version.kind);
	if (kind_has_content(version.kind))
		wire_raw(wire, version.digest.bytes, DIGEST_BYTES);
	return version;
}

void changes_clear(struct changes *changes)
{
	for (size_t i = 0; i < changes->count; i++)
		free(changes->items[i].path);
	free(changes->items);
	*changes = (struct changes){ 0 };
}

void changes_estimate(uint64_t *files, uint64_t *bytes, const struct replica *replica)
{
	*files = *bytes = 0;
	for (size_t i = 0; i < replica->active_count; i++) {
		const struct item *item = replica->active[i];
		if (kind_syncs(item->now.kind) && item->now.kind != item->base.kind &&
		    !(item->flags & ITEM_DECLINED)) {
			++*files;
			*bytes += item->size;
		}
	}
}

static bool differs(struct replica *replica, const struct item *item, const char *path)
{
	const struct replica_hooks *hooks = &replica->hooks;
	if (!kind_syncs(item->now.kind) || version_equal(&item->now, &item->base))
		return false;
	/* Losing a file that the rules leave out is nothing to pass on. */
	return item->now.kind != KIND_ABSENT ||
	       !hooks->ignores(hooks->context, path, item->base.kind == KIND_FOLDER);
}

/* Whether it holds rules, and can be carried out ahead of all other changes. */
static bool is_early_rule_file(const struct item *item)
{
	if (!ignore_is_rule_file(item->name) || item->now.kind == KIND_FOLDER ||
	    item->base.kind == KIND_FOLDER)
		return false;
	while ((item = item->parent))
		if (kind_has_content(item->base.kind))
			return false;
	return true;
}

static void collect(struct changes *found, struct replica *replica, enum plan_flag flags)
{
	AUTO_BUF struct buf path = { 0 };
	for (size_t i = 0; i < replica->active_count; i++) {
		struct item *item = replica->active[i];
		if (!item->parent || ((flags & PLAN_RULE_FILES) && !is_early_rule_file(item)))
			continue;
		if ((flags & PLAN_NO_OTHERS) && !(item->flags & ITEM_UNSETTLED))
			continue;
		scan_hash(replica, item);
		bool told = (flags & PLAN_UNSETTLED) && (item->flags & ITEM_UNSETTLED);
		if (!told &&
		    ((item->flags & ITEM_DECLINED) || version_equal(&item->now, &item->base)))
			continue;
		bool changed = differs(replica, item, item_path(&path, item));
		if (changed || told)
			*ARRAY_PUSH(found->items, found->count) = (struct change){
				.path = xstrdup(path.data),
				.base = item->base,
				.now = changed ? item->now : item->base,
				.size = changed ? item->size : 0,
				.whole = item->flags & ITEM_WHOLE,
			};
	}
}

static int by_path(const void *a, const void *b)
{
	return entry_path_compare(((const struct change *)a)->path,
				  ((const struct change *)b)->path);
}

static void reverse(struct change *items, size_t count)
{
	for (size_t i = 0; i < count / 2; i++) {
		struct change swapped = items[i];
		items[i] = items[count - 1 - i];
		items[count - 1 - i] = swapped;
	}
}

/* Takes changes in tree order, and returns where the final run of deletions starts. */
static size_t arrange(struct changes *changes)
{
	AUTO_FREE struct change *deletions = NULL;
	struct change *items = changes->items;
	size_t kept = 0, deleted = 0;
	for (size_t i = 0; i < changes->count;) {
		if (items[i].now.kind == KIND_ABSENT) {
			*ARRAY_PUSH(deletions, deleted) = items[i++];
			continue;
		}
		/* A folder that has become a file must first be emptied. */
		size_t run = 1;
		while (items[i].now.kind != KIND_FOLDER && i + run < changes->count &&
		       path_below(items[i + run].path, items[i].path))
			run++;
		reverse(items + i, run);
		memmove(items + kept, items + i, run * sizeof(*items));
		kept += run;
		i += run;
	}
	for (size_t i = 0; i < deleted; i++)
		items[kept + i] = deletions[deleted - 1 - i];
	return kept;
}

struct twin {
	struct digest digest;
	const char *path;
};

static int by_digest(const void *a, const void *b)
{
	return memcmp(a, b, DIGEST_BYTES);
}

static void find_twins(struct changes *changes, size_t first_deletion)
{
	AUTO_FREE struct twin *twins = xcalloc(changes->count - first_deletion, sizeof(*twins));
	size_t count = 0;
	for (size_t i = first_deletion; i < changes->count; i++)
		if (kind_is_file(changes->items[i].base.kind))
			twins[count++] = (struct twin){ changes->items[i].base.digest,
							changes->items[i].path };
	qsort(twins, count, sizeof(*twins), by_digest);

	for (size_t i = 0; i < first_deletion; i++) {
		struct change *change = &changes->items[i];
		if (!kind_is_file(change->now.kind) || change->whole ||
		    change->size < TWIN_MIN_BYTES)
			continue;
		const struct twin *twin =
			bsearch(&change->now.digest, twins, count, sizeof(*twins), by_digest);
		if (kind_is_file(change->base.kind) &&
		    digest_equal(&change->base.digest, &change->now.digest))
			change->twin = change->path;
		else if (twin)
			change->twin = twin->path;
	}
}

void changes_plan(struct changes *changes, struct replica *replica, enum plan_flag flags)
{
	collect(changes, replica, flags);
	if (changes->count == 0)
		return;
	qsort(changes->items, changes->count, sizeof(*changes->items), by_path);
	find_twins(changes, arrange(changes));
}
