/* Shared by the files that implement sync/gateway/rules.h. */
#pragma once

#include "sync/gateway/protection.h"
#include "sync/gateway/repository.h"
#include "sync/gateway/rules.h"

/* A hold that rules_narrow_holds() may drop, and which rule files covered the path before. */
struct fresh_hold {
	char *path;
	bool by_git, by_sandbox;
	struct rules *judge; /* the rules that ignored it */
};

struct rules {
	int root_fd, store_fd;
	char *root_path;
	struct ignore *ignore;
	struct protection protection;

	/* Its outers and tracked paths have moved into the matcher. */
	struct repository repository;
	struct stamps repository_stamps, hold_stamps;

	struct fresh_hold *fresh_holds;
	size_t fresh_hold_count;
	/*
	 * While there are fresh holds: the rules without any option, and the folders they entered.
	 */
	struct rules *plain;
	struct strv plain_folders;

	struct strv warnings;
	size_t warnings_told;
	bool news; /* a change that rules_refresh() has yet to report */

	struct buf encoded; /* empty while out of date */
	struct digest version;
};

/* To be called after any change to the matcher that may change a verdict. */
void rules_changed(struct rules *rules);
/* Reads the holds if their file has changed. */
int rules_refresh_holds(struct rules *rules, struct err *err);
void rules_forget_fresh_holds(struct rules *rules);
