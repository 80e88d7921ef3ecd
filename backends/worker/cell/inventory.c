#include "backends/worker/cell/inventory.h"

#include "base/confine.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "sync/change.h"
#include "sync/ignore_model.h"
#include "sync/index.h"
#include "sync/scan.h"
#include "sync/seed.h"
#include "sync/seed_base.h"

#include <fcntl.h>
#include <pthread.h>

#define RULES_MAX_BYTES (4 * MIB)

struct part {
	const char *home; /* of its index, in the root */
	bool is_loaded;
	struct replica replica;
	struct index index;
};

struct inventory {
	pthread_mutex_t lock;
	int root_fd; /* borrowed */
	struct ignore *ignore;
	struct part parts[INVENTORY_PART_COUNT];
};

/* A process is one cell. */
static struct inventory the_inventory = {
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.parts = { [INVENTORY_FILES].home = ROOT_STATE "/inventory",
		   [INVENTORY_GIT].home = ROOT_STATE "/inventory-git" },
};

static bool ignores_file(void *context, const char *path, bool is_folder)
{
	struct inventory *inventory = context;
	const struct item *item = replica_find(&inventory->parts[INVENTORY_FILES].replica, path);
	return (!item || item->base.kind == KIND_ABSENT) &&
	       ignore_matches(inventory->ignore, path, is_folder);
}

/* A lock that came back without its process would stop git for good. */
static bool ignores_git_lock(void *context, const char *path, bool is_folder)
{
	(void)context;
	return !is_folder && text_ends_with(path, ".lock");
}

/* Rules that cannot be read or are too long ignore nothing, so more is kept rather than less. */
static int read_rules(void *context, const char *folder, struct err *err)
{
	(void)err;
	struct inventory *inventory = context;
	for (enum ignore_file file = 0; file < IGNORE_FILE_COUNT; file++) {
		struct stat status;
		AUTO_BUF struct buf text = { 0 };
		AUTO_FREE char *path = path_join(folder, ignore_file_names[file]);
		AUTO_FD int fd = confine_open(inventory->parts[INVENTORY_FILES].replica.root_fd,
					      path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
		if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
		    inventory->ignore->file_bytes > IGNORE_MAX_BYTES ||
		    fd_read_all(&text, fd, RULES_MAX_BYTES) < 0)
			buf_truncate(&text, 0);
		ignore_set_file(inventory->ignore, folder, file, buf_span(&text));
	}
	return 0;
}

/* An entry's kind says as much. */
static void pass_over(void *context, const char *path, const char *reason)
{
	(void)context, (void)path, (void)reason;
}

/* Returns 1 if the part starts with no index, and 0 if it had one or was loaded already. */
static int load(struct part *part, int root_fd, const struct replica_hooks *hooks, struct err *err)
{
	if (part->is_loaded)
		return 0;
	/* On a full disk there may be no room for an index, and work must still get out. */
	AUTO_FD int home_fd = confine_make_dirs(root_fd, part->home, 0700);
	part->index = (struct index){ .dir_fd = -1, .fd = -1 };
	replica_init(&part->replica, -1, hooks);
	int found = home_fd < 0 ? 0 : index_load(&part->index, &part->replica, home_fd, err);
	if (found < 0) {
		replica_clear(&part->replica);
		return -1;
	}
	fd_take(&home_fd);
	part->is_loaded = true;
	return !found;
}

static int refresh(struct replica *replica, struct err *err)
{
	if (scan_refresh(replica, false, err) < 0)
		return -1;
	for (size_t i = 0; i < replica->active_count; i++)
		scan_hash(replica, replica->active[i]);
	return 0;
}

static int refresh_files(struct inventory *inventory, const struct place *place, struct err *err)
{
	const struct folders *folders = &place->folders;
	struct part *part = &inventory->parts[INVENTORY_FILES];
	struct replica_hooks hooks = { inventory, ignores_file, read_rules, pass_over };
	int is_new = load(part, folders->root_fd, &hooks, err);
	if (is_new < 0)
		return -1;
	/* Under `ro` the seed went into the agent's folder. Without one, all counts as new. */
	if (is_new && !place->settings->read_only)
		seed_base_load(&part->replica, folders->root_fd, ROOT_STATE "/" SEED_MANIFEST);
	part->replica.root_fd =
		folders->in_place ?
			open(folders->workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC) :
			confine_open(folders->root_fd, ROOT_WORKSPACE, O_RDONLY | O_DIRECTORY, 0);
	if (part->replica.root_fd < 0)
		return err_sys(err, "cannot open the sandbox's workspace");
	if (refresh(&part->replica, err) < 0)
		return -1;
	/* A root that is being removed must not pass for deleted files. */
	if (!place_root_exists(folders->root, folders->root_fd))
		return err_set(err, ERR_VANISHED, "the sandbox's root %s has vanished",
			       folders->root);
	return 0;
}

struct inventory *inventory_take(const struct place *place, struct err *err)
{
	struct inventory *inventory = &the_inventory;
	pthread_mutex_lock(&inventory->lock);
	inventory->root_fd = place->folders.root_fd;
	inventory->ignore = ignore_new();
	for (size_t i = 0; i < INVENTORY_PART_COUNT; i++)
		inventory->parts[i].replica.root_fd = -1;
	if (refresh_files(inventory, place, err) == 0)
		return inventory;
	inventory_release(inventory);
	return NULL;
}

int inventory_refresh_git(struct inventory *inventory, struct err *err)
{
	struct part *part = &inventory->parts[INVENTORY_GIT];
	struct replica_hooks hooks = { .ignores = ignores_git_lock, .skipped = pass_over };
	fd_drop(&part->replica.root_fd);
	AUTO_FD int fd = confine_open(inventory->parts[INVENTORY_FILES].replica.root_fd, ".git",
				      O_RDONLY | O_DIRECTORY, 0);
	if (fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
		return 0;
	if (fd < 0)
		return err_sys(err, "cannot open the sandbox's .git");
	if (load(part, inventory->root_fd, &hooks, err) < 0)
		return -1;
	part->replica.root_fd = fd_take(&fd);
	return refresh(&part->replica, err);
}

void inventory_release(struct inventory *inventory)
{
	if (!inventory)
		return;
	for (size_t i = 0; i < INVENTORY_PART_COUNT; i++) {
		struct err only_costs_hashing;
		struct part *part = &inventory->parts[i];
		if (part->is_loaded && part->replica.root_fd >= 0)
			index_save(&part->index, &part->replica, &only_costs_hashing);
		fd_drop(&part->replica.root_fd);
	}
	ignore_free(mem_take(&inventory->ignore));
	pthread_mutex_unlock(&inventory->lock);
}

struct replica *inventory_replica(struct inventory *inventory, enum inventory_part part)
{
	return &inventory->parts[part].replica;
}

struct found {
	char *path;
	const struct item *item;
};

static int by_path(const void *a, const void *b)
{
	return entry_path_compare(((const struct found *)a)->path, ((const struct found *)b)->path);
}

static bool is_listed(const struct item *item)
{
	return item->base.kind != KIND_ABSENT ||
	       (item->now.kind != KIND_ABSENT && item->parent->now.kind == KIND_FOLDER);
}

int inventory_visit(struct inventory *inventory, enum inventory_part part, inventory_visitor *visit,
		    void *context, struct err *err)
{
	const struct replica *replica = inventory_replica(inventory, part);
	if (replica->root_fd < 0)
		return 0;
	AUTO_BUF struct buf path = { 0 };
	AUTO_FREE struct found *all = NULL;
	size_t count = 0;
	for (const struct item *item = replica->root; (item = replica_next(item, replica->root));)
		if (is_listed(item))
			*ARRAY_PUSH(all, count) =
				(struct found){ xstrdup(item_path(&path, item)), item };
	if (count > 0)
		qsort(all, count, sizeof(*all), by_path);

	int status = 0;
	for (size_t i = 0; i < count; i++) {
		const struct item *item = all[i].item;
		struct inventory_entry entry = { all[i].path, item->base, item->now, item->size };
		if (status == 0)
			status = visit(context, &entry, err);
		free(all[i].path);
	}
	return status;
}
