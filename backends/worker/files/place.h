/*
 * Where a caller's path leads in a view. Symlinks are followed by hand, and the link-free result is
 * opened through base/confine.h, so one swapped in afterwards makes the open fail.
 */
#pragma once

#include "backends/worker/files/view.h"

#include <sys/stat.h>

#define PLACE_MAX_LINKS 40

enum place_flags {
	PLACE_KEEP_LINK = 1, /* a final symlink is the place itself */
	PLACE_WRITABLE = 2,  /* a read-only place is an error */
};

struct place {
	/* Borrowed, for errors: "cannot <verb> <given>". */
	const char *verb, *given;
	char *visible;
	/* The mount's fd, and the part of `visible` below the mount. */
	int root_fd;
	const char *inner;
	/* 0 if `status` is valid; else ENOENT, or ENOTDIR if a file is in the way. */
	int absence;
	struct stat status;
	bool is_link;	   /* the path's own last component is a symlink */
	bool names_folder; /* it ends in a slash, "." or ".." */
};

/* A place that does not exist is no error. `place` starts zeroed or is reused. */
int place_resolve(struct place *place, const struct view *view, const char *verb, const char *path,
		  enum place_flags flags, struct err *err);
void place_clear(struct place *place);

/* The error for errno, after a system call on the place failed. */
int place_fail(const struct place *place, struct err *err);
/* Fails unless the place is a regular file or could become one. */
int place_check_file(const struct place *place, struct err *err);
/* Opens a regular file for reading, and renews `status`. */
int place_open_file(struct place *place, struct err *err);

#define AUTO_PLACE __attribute__((cleanup(place_clear)))
