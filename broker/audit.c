#include "broker/audit.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#define AUDIT_VERSION 1
#define AUDIT_MODE 0600

/* A full disk or a crash can leave half a line, which must not swallow the next one. */
static int end_last_line(int fd, off_t size)
{
	char last = '\n';
	if (size > 0 && pread(fd, &last, 1, size - 1) < 0)
		return -1;
	return last == '\n' ? 0 : fd_write_all(fd, "\n", 1);
}

static int append(int state_fd, struct span line)
{
	struct stat status;
	AUTO_FD int fd = openat(state_fd, AUDIT_LOG,
				O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
				AUDIT_MODE);
	if (fd < 0 || flock(fd, LOCK_EX) < 0 || fstat(fd, &status) < 0)
		return -1;
	if (!S_ISREG(status.st_mode)) {
		errno = EINVAL;
		return -1;
	}
	if (((status.st_mode & ALLPERMS) != AUDIT_MODE && fchmod(fd, AUDIT_MODE) < 0) ||
	    end_last_line(fd, status.st_size) < 0 || fd_write_all(fd, line.data, line.len) < 0 ||
	    fdatasync(fd) < 0)
		return -1;
	return status.st_size == 0 ? file_sync_dir(state_fd) : 0;
}

int audit_record(const struct call *call, json_t *details, struct err *err)
{
	const struct settings *settings = call->settings;
	json_auto_t *entry = json_pack("{s:i,s:I,s:s,s:s,s:o,s:o}", "version", AUDIT_VERSION,
				       "timeMs", (json_int_t)clock_wall_ms(), "method",
				       call->method, "agentId", settings->agent_id, "sessionKey",
				       json_text_or_null(settings->session_key), "configPath",
				       json_text_or_null(settings->config_path));
	json_object_update(entry, details);
	AUTO_BUF struct buf line = { 0 };
	json_put_line(&line, entry);
	if (append(call->broker->state_fd, buf_span(&line)) == 0)
		return 0;
	err_sys(err, "cannot write %s/" AUDIT_LOG, call->broker->state_dir);
	return err_hint(err, "Make it a regular file that you can write, on a disk with room.");
}
