#include "base/confine.h"
#include "base/fd.h"
#include "sync/gateway/holds.h"
#include "sync/gateway/rules_state.h"
#include "sync/path_set.h"
#include "sync/walk.h"

#include <fcntl.h>
#include <sys/stat.h>

int rules_refresh_holds(struct rules *rules, struct err *err)
{
	if (!stamps_stale(&rules->hold_stamps))
		return 0;
	AUTO_STRV struct strv held = { 0 };
	stamps_clear(&rules->hold_stamps);
	stamps_add(&rules->hold_stamps, rules->store_fd, HOLDS_FILE);
	if (holds_load(&held, rules->store_fd, err) < 0) {
		stamps_clear(&rules->hold_stamps);
		return -1;
	}
	if (path_set_replace(&rules->ignore->held, &held)) {
		rules_changed(rules);
		rules->news = true;
	}
	return 0;
}

void rules_forget_fresh_holds(struct rules *rules)
{
	while (rules->fresh_hold_count > 0)
		free(rules->fresh_holds[--rules->fresh_hold_count].path);
	free(mem_take(&rules->fresh_holds));
	rules_free(mem_take(&rules->plain));
	strv_clear(&rules->plain_folders);
}

/* Returns false if the path is surely gone. */
static bool look_up(bool *is_folder, const struct rules *rules, const char *path)
{
	struct stat status;
	AUTO_FD int fd = confine_open(rules->root_fd, path, O_PATH, 0);
	bool gone = fd < 0 && errno == ENOENT;
	*is_folder = fd >= 0 && fstat(fd, &status) == 0 && S_ISDIR(status.st_mode);
	return !gone;
}

static void add_fresh_hold(struct rules *rules, struct rules *judge, const char *path,
			   bool is_folder)
{
	if (path_set_has(&rules->ignore->held, path))
		return;
	struct ignore_findings found = ignore_examine(judge->ignore, path, is_folder);
	*ARRAY_PUSH(rules->fresh_holds, rules->fresh_hold_count) =
		(struct fresh_hold){ xstrdup(path), ignore_rule_applies(found.git),
				     ignore_rule_applies(found.sandbox), judge };
}

/* A rule file that cannot be read stops any sandbox that depends on it, so it need not stop us. */
static void enter_plain(struct rules *rules, const char *folder)
{
	struct err unused;
	rules_enter(rules->plain, folder, &unused);
}

static bool hold_if_plainly_ignored(void *context, const char *path, bool is_folder)
{
	struct rules *rules = context;
	if (rules_ignore(rules->plain, path, is_folder)) {
		add_fresh_hold(rules, rules->plain, path, is_folder);
		return false;
	}
	if (is_folder) {
		enter_plain(rules, path);
		strv_add(&rules->plain_folders, path);
	}
	return is_folder;
}

static int visit_nothing(void *context, const struct walk_item *item, struct err *err)
{
	(void)context, (void)item, (void)err;
	return 0;
}

static void report_nothing(void *context, const char *path, const char *reason)
{
	(void)context, (void)path, (void)reason;
}

/* A sandbox with options of its own can uncover for others what it never saw as ignored. */
static int hold_for_others(struct rules *rules, struct err *err)
{
	const struct ignore *own = rules->ignore;
	if (own->use_git && !own->include && !own->exclude)
		return 0;
	AUTO_STRV struct strv warnings = { 0 };
	struct rule_options options = { .gitignore = true };
	rules->plain = rules_new(rules->root_fd, rules->root_path, rules->store_fd);
	if (rules_refresh(&warnings, rules->plain, &options, err) < 0)
		return -1;
	enter_plain(rules, "");
	strv_add(&rules->plain_folders, "");
	struct walk_hooks hooks = { rules, hold_if_plainly_ignored, visit_nothing, report_nothing };
	return walk_tree(rules->root_fd, &hooks, err);
}

int rules_hold(struct rules *rules, const struct strv *ignored_paths, struct err *err)
{
	rules_forget_fresh_holds(rules);
	if (rules_refresh_holds(rules, err) < 0 || hold_for_others(rules, err) < 0)
		return -1;
	AUTO_STRV struct strv held = { 0 }, stored = { 0 };
	strv_extend(&held, &rules->ignore->held);
	for (size_t i = 0; i < ignored_paths->count; i++) {
		const char *path = ignored_paths->items[i];
		bool is_folder;
		if (!look_up(&is_folder, rules, path))
			continue;
		add_fresh_hold(rules, rules, path, is_folder);
		strv_add(&held, path);
	}
	if (rules->fresh_hold_count == 0)
		return 0;
	strv_extend(&stored, &rules->ignore->held);
	for (size_t i = 0; i < rules->fresh_hold_count; i++)
		strv_add(&stored, rules->fresh_holds[i].path);
	path_set_settle(&stored);
	if (holds_save(rules->store_fd, &stored, err) < 0)
		return -1;
	/* The holds for others must not keep this sandbox's own turn from finishing. */
	stamps_clear(&rules->hold_stamps);
	stamps_add(&rules->hold_stamps, rules->store_fd, HOLDS_FILE);
	rules->hold_stamps.too_recent = false;
	path_set_settle(&held);
	path_set_replace(&rules->ignore->held, &held);
	rules_changed(rules);
	return 0;
}

/* Other sandboxes may lack this one's sync.exclude, so that makes up for no lost rule. */
static bool is_uncovered(const struct fresh_hold *hold)
{
	struct rules *rules = hold->judge;
	bool is_folder;
	if (!look_up(&is_folder, rules, hold->path))
		return false;
	struct ignore_findings found = ignore_examine(rules->ignore, hold->path, is_folder);
	found.held = false;
	if (found.is_private || ignore_rule_applies(found.sandbox))
		return false;
	return hold->by_sandbox || (hold->by_git && !ignore_rule_applies(found.git)) ||
	       !ignore_judge(rules->ignore, &found, hold->path, is_folder).ignored;
}

int rules_narrow_holds(struct strv *kept, struct rules *rules, struct err *err)
{
	AUTO_STRV struct strv stored = { 0 }, fresh = { 0 }, uncovered = { 0 }, held = { 0 };
	if (holds_load(&stored, rules->store_fd, err) < 0)
		return -1;
	for (size_t i = 0; i < rules->plain_folders.count; i++)
		enter_plain(rules, rules->plain_folders.items[i]);
	for (size_t i = 0; i < rules->fresh_hold_count; i++) {
		strv_add(&fresh, rules->fresh_holds[i].path);
		if (is_uncovered(&rules->fresh_holds[i]))
			strv_add(&uncovered, rules->fresh_holds[i].path);
	}
	/* A hold for others may now hide a path that this sandbox was syncing. */
	rules->news |= rules->plain && uncovered.count > 0;
	rules_forget_fresh_holds(rules);
	stamps_clear(&rules->hold_stamps);
	path_set_settle(&fresh);
	path_set_settle(&uncovered);
	strv_extend(kept, &uncovered);
	for (size_t i = 0; i < stored.count; i++) {
		const char *path = stored.items[i];
		if (!path_set_has(&fresh, path) || path_set_has(&uncovered, path))
			strv_add(&held, path);
	}
	if (held.count < stored.count && holds_save(rules->store_fd, &held, err) < 0)
		return -1;
	if (path_set_replace(&rules->ignore->held, &held))
		rules_changed(rules);
	return 0;
}
