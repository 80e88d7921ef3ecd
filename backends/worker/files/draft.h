/*
 * A file's new content, on its way to the disk beside its target. It has no name where the file
 * system allows, so that not even a killed cell leaves it behind. These set errno.
 */
#pragma once

#include "backends/worker/files/location.h"
#include "base/file.h"

struct draft {
	int fd;
	/* The nearest folder above the target that existed, below the mount root_fd. */
	int root_fd;
	char *folder;
	mode_t chosen_mode;		/* or 0 */
	char name[FILE_TEMP_NAME_SIZE]; /* "" while it has none */
};

#define DRAFT_NONE ((struct draft){ .fd = -1 })

/*
 * Opens `fd` for the content. A nameless draft keeps its descriptor to the end, so a caller with
 * many asks for names. A new_mode of 0 is the target's, or else 0644 less the umask.
 */
int draft_open(struct draft *draft, const struct location *target, mode_t new_mode, bool named);
/* Makes the content durable. */
int draft_seal(struct draft *draft);
/* Takes on the replaced file's mode, unless one was chosen, and where allowed its owner. */
int draft_inherit(struct draft *draft, const struct stat *replaced);
int draft_status(struct stat *status, const struct draft *draft);
/* Puts the draft in a folder under a new name, which the caller then answers for. */
int draft_hand_over(struct draft *draft, int dir_fd, const char *name);
/* Removes whatever was not handed over. */
void draft_clear(struct draft *draft);
