#include "base/confine.h"
#include "base/fd.h"
#include "sync/gateway/holds.h"
#include "sync/gateway/rules_state.h"
#include "sync/path_set.h"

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
}

/* Stores the list and takes it over. */
static int set_holds(struct rules *rules, struct strv *held, struct err *err)
{
	path_set_settle(held);
	if (path_set_equal(held, &rules->ignore->held))
		return 0;
	if (holds_save(rules->store_fd, held, err) < 0)
		return -1;
	path_set_replace(&rules->ignore->held, held);
	rules_changed(rules);
	return 0;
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

int rules_hold(struct rules *rules, const struct strv *ignored_paths, struct err *err)
{
	rules_forget_fresh_holds(rules);
	if (rules_refresh_holds(rules, err) < 0)
		return -1;
	AUTO_STRV struct strv held = { 0 };
	strv_extend(&held, &rules->ignore->held);
	for (size_t i = 0; i < ignored_paths->count; i++) {
		const char *path = ignored_paths->items[i];
		bool is_folder;
		if (path_set_has(&rules->ignore->held, path) || !look_up(&is_folder, rules, path))
			continue;
		struct ignore_findings found = ignore_examine(rules->ignore, path, is_folder);
		*ARRAY_PUSH(rules->fresh_holds, rules->fresh_hold_count) =
			(struct fresh_hold){ xstrdup(path), ignore_rule_applies(found.git),
					     ignore_rule_applies(found.sandbox) };
		strv_add(&held, path);
	}
	return set_holds(rules, &held, err);
}

/* Other sandboxes may lack this one's sync.exclude, so that makes up for no lost rule. */
static bool is_uncovered(struct rules *rules, const struct fresh_hold *hold)
{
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
	if (rules_refresh_holds(rules, err) < 0)
		return -1;
	AUTO_STRV struct strv dropped = { 0 }, held = { 0 };
	for (size_t i = 0; i < rules->fresh_hold_count; i++) {
		const struct fresh_hold *hold = &rules->fresh_holds[i];
		strv_add(is_uncovered(rules, hold) ? kept : &dropped, hold->path);
	}
	rules_forget_fresh_holds(rules);
	path_set_settle(&dropped);
	const struct strv *before = &rules->ignore->held;
	for (size_t i = 0; i < before->count; i++)
		if (!path_set_has(&dropped, before->items[i]))
			strv_add(&held, before->items[i]);
	return set_holds(rules, &held, err);
}
