/* A workspace's ignore rules and protected paths, read from its files. One thread at a time. */
#pragma once

#include "base/strv.h"
#include "sync/digest.h"
#include "sync/ignore.h"

struct rule_options {
	bool gitignore;
	struct strv include, exclude, protect;
	/* Absolute paths that neither leave nor change if they lie in the workspace. */
	struct strv private_paths;
};

struct rules;

/* root_fd is the workspace at root_path, and store_fd its folder in the state; both borrowed. */
struct rules *rules_new(int root_fd, const char *root_path, int store_fd);
/* NULL is allowed. */
void rules_free(struct rules *rules);

/*
 * Takes in the options and all that no event in the tree announces: git's index, config and
 * excludes, and the holds. A few stat calls if none has changed. Returns 1 if any path's verdict
 * may have changed, else 0. Warnings for the user are appended, each only once.
 */
int rules_refresh(struct strv *warnings, struct rules *rules, const struct rule_options *options,
		  struct err *err);
/*
 * Reads the rule files of a folder ("" for the top), parents before children; for a folder that is
 * gone it forgets them. Returns 1 if they changed. One that exists but cannot be read is an error.
 */
int rules_enter(struct rules *rules, const char *folder, struct err *err);
/* As ignore_matches(), by the rules read so far. */
bool rules_ignore(struct rules *rules, const char *path, bool is_folder);
/* Why a path is left out or not. The strings are borrowed until the rules change. */
struct rule_explanation {
	bool ignored;
	const char *reason; /* NULL if a pattern decides */
	/* A file, a config key, "index", "hold" or "private"; NULL if nothing applies. */
	const char *source;
	/* The deciding line and its number, or 0. For a config key, the item and its place. */
	struct span pattern;
	unsigned line;
};

/* Enters the folders above a plain path first. */
int rules_explain(struct rule_explanation *explanation, struct rules *rules, const char *path,
		  bool is_folder, struct err *err);
/* The rules read so far, for ignore_decode(), and their digest. Cheap while nothing changes. */
struct span rules_encoded(struct digest *version, struct rules *rules);

/* Protected paths, relative to the workspace: sync.protect, core.hooksPath and private ones. */
const struct strv *rules_protected_paths(const struct rules *rules);
/*
 * Why a sandbox may not make this path (in any letter case) a folder, or anything else, or NULL if
 * it may. Covers .git, protected paths, and a file or link in place of a folder above one.
 */
const char *rules_forbid(const struct rules *rules, const char *path, bool is_folder);

/*
 * A rule change from a sandbox must never uncover a local file. Before one is applied, all that is
 * ignored is put on hold, durably; a held path is ignored whatever the rules say. Afterwards, with
 * the changed folders entered again, the holds just added that the rules still cover are dropped,
 * and the others appended to `kept`. The caller keeps other sandboxes out in between.
 */
int rules_hold(struct rules *rules, const struct strv *ignored_paths, struct err *err);
int rules_narrow_holds(struct strv *kept, struct rules *rules, struct err *err);
