#include "backends/worker/channel_log.h"

#include "base/confine.h"
#include "base/fd.h"
#include "base/file.h"

#include <fcntl.h>

#define LOG_FILE "channels"
#define LOG_MAX_BYTES (64 * KIB)

void channel_log_add(int state_fd, uint64_t token)
{
	struct err ignored;
	AUTO_FD int fd = confine_open(state_fd, LOG_FILE, O_RDWR | O_CREAT | O_APPEND, 0600);
	/* Durable, as a host can reboot within the time that a daemon keeps trying. */
	if (fd < 0 || fd_write_all(fd, &token, sizeof(token)) < 0 || fdatasync(fd) < 0) {
		/* With no log at all, every channel counts as one that may have been served. */
		unlinkat(state_fd, LOG_FILE, 0);
		return;
	}
	AUTO_BUF struct buf newer_half = { 0 };
	if (lseek(fd, 0, SEEK_END) >= (off_t)LOG_MAX_BYTES && lseek(fd, -(off_t)LOG_MAX_BYTES / 2, SEEK_END) > 0 &&
	    fd_read_all(&newer_half, fd, LOG_MAX_BYTES) == 0)
		file_replace(state_fd, LOG_FILE, buf_span(&newer_half), 0600, &ignored);
}

bool channel_log_may_have(int state_fd, uint64_t token)
{
	struct err ignored;
	AUTO_BUF struct buf log = { 0 };
	return file_read(&log, state_fd, LOG_FILE, MIB, &ignored) < 0 ||
	       memmem(buf_str(&log), log.len, &token, sizeof(token));
}
