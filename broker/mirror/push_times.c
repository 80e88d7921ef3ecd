#include "broker/mirror/push_times.h"

#include "base/clock.h"
#include "base/confine.h"
#include "base/fd.h"
#include "base/text.h"
#include "sync/digest.h"

#include <fcntl.h>
#include <sys/stat.h>

#define PUSHED_FOLDER "pushed"

static char *name_of(const char *path)
{
	char hex[DIGEST_HEX_SIZE];
	digest_hex_of(hex, span_of(path));
	return xasprintf(PUSHED_FOLDER "/%s", hex);
}

void push_times_start(int dir_fd)
{
	mkdirat(dir_fd, PUSHED_FOLDER, 0700);
}

void push_times_note(int dir_fd, const char *path)
{
	AUTO_FREE char *name = name_of(path);
	AUTO_FD int fd = confine_open(dir_fd, name, O_WRONLY | O_CREAT, 0600);
	/* The file system's own clock is too coarse. */
	struct timespec now;
	if (fd >= 0 && clock_gettime(CLOCK_REALTIME, &now) == 0)
		futimens(fd, (struct timespec[]){ now, now });
}

bool push_times_is_after(int dir_fd, const char *path, int64_t wall_ms)
{
	struct stat status;
	AUTO_FREE char *name = name_of(path);
	if (fstatat(dir_fd, name, &status, 0) < 0)
		return errno != ENOENT || faccessat(dir_fd, PUSHED_FOLDER, F_OK, 0) < 0;
	return status.st_mtim.tv_sec * SECOND_MS + status.st_mtim.tv_nsec / 1000000 > wall_ms;
}
