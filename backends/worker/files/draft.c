#include "backends/worker/files/draft.h"

#include "base/confine.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/temp.h"

#include <fcntl.h>
#include <stdio.h>

/* Missing parents are made only once the whole commit has arrived. */
static int open_nearest_folder(struct draft *draft, const char *inner)
{
	for (draft->folder = path_parent(inner);;) {
		int fd = confine_open(draft->root_fd, draft->folder, O_PATH | O_DIRECTORY, 0);
		if (fd >= 0 || !*draft->folder || (errno != ENOENT && errno != ENOTDIR))
			return fd;
		AUTO_FREE char *child = draft->folder;
		draft->folder = path_parent(child);
	}
}

static int open_folder(const struct draft *draft)
{
	return confine_open(draft->root_fd, draft->folder, O_PATH | O_DIRECTORY, 0);
}

int draft_open(struct draft *draft, const struct location *target, mode_t new_mode, bool named)
{
	draft->root_fd = target->root_fd;
	draft->chosen_mode = new_mode & 0777;
	AUTO_FD int dir_fd = open_nearest_folder(draft, target->inner);
	if (dir_fd < 0)
		return -1;
	mode_t mode = target->absence && !new_mode ? 0644 : 0600;
	if (!named)
		draft->fd = confine_open(dir_fd, "", O_TMPFILE | O_WRONLY, mode);
	if (draft->fd < 0) {
		temp_choose(draft->name, dir_fd);
		draft->fd = confine_open(dir_fd, draft->name, O_CREAT | O_EXCL | O_WRONLY, mode);
	}
	if (draft->fd < 0)
		return -1;
	if (!target->absence)
		return draft_inherit(draft, &target->status);
	return new_mode ? fchmod(draft->fd, draft->chosen_mode) : 0;
}

int draft_seal(struct draft *draft)
{
	if (fsync(draft->fd) < 0)
		return -1;
	return *draft->name ? close(fd_take(&draft->fd)) : 0;
}

/* As in a write by an ordinary user, setuid and setgid do not pass to new content. */
static int copy_access(int fd, const struct stat *from, mode_t chosen_mode)
{
	struct stat own;
	if (fstat(fd, &own) < 0)
		return -1;
	/* Only root may give a file away, but a group of one's own is allowed to all. */
	if ((own.st_uid != from->st_uid || own.st_gid != from->st_gid) &&
	    fchown(fd, from->st_uid, from->st_gid) < 0 && fchown(fd, (uid_t)-1, from->st_gid) < 0 &&
	    errno != EPERM && errno != EINVAL)
		return -1;
	mode_t mode = chosen_mode ? chosen_mode : from->st_mode & 0777;
	return (own.st_mode & 0777) == mode ? 0 : fchmod(fd, mode);
}

int draft_inherit(struct draft *draft, const struct stat *replaced)
{
	if (draft->fd >= 0)
		return copy_access(draft->fd, replaced, draft->chosen_mode);
	AUTO_FREE char *path = path_join(draft->folder, draft->name);
	AUTO_FD int fd = confine_open(draft->root_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
	return fd < 0 ? -1 : copy_access(fd, replaced, draft->chosen_mode);
}

int draft_status(struct stat *status, const struct draft *draft)
{
	if (draft->fd >= 0)
		return fstat(draft->fd, status);
	AUTO_FD int folder_fd = open_folder(draft);
	return folder_fd < 0 ? -1 : fstatat(folder_fd, draft->name, status, AT_SYMLINK_NOFOLLOW);
}

int draft_hand_over(struct draft *draft, int dir_fd, const char *name)
{
	if (!*draft->name) {
		char by_fd[32];
		snprintf(by_fd, sizeof(by_fd), "/proc/self/fd/%d", draft->fd);
		return linkat(AT_FDCWD, by_fd, dir_fd, name, AT_SYMLINK_FOLLOW);
	}
	AUTO_FD int folder_fd = open_folder(draft);
	if (folder_fd < 0 || renameat(folder_fd, draft->name, dir_fd, name) < 0)
		return -1;
	temp_forget(draft->name);
	*draft->name = '\0';
	return 0;
}

void draft_clear(struct draft *draft)
{
	fd_drop(&draft->fd);
	if (*draft->name) {
		AUTO_FD int folder_fd = open_folder(draft);
		temp_remove(folder_fd, draft->name);
	}
	free(draft->folder);
	*draft = DRAFT_NONE;
}
