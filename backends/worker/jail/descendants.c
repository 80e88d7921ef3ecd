#include "backends/worker/jail/descendants.h"

#include "base/dir.h"
#include "base/fd.h"

#include <ctype.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

struct process {
	pid_t pid, parent;
};

static pid_t parent_of(int proc_fd, const char *pid_text)
{
	char path[64], line[512] = "";
	snprintf(path, sizeof(path), "%s/stat", pid_text);
	AUTO_FD int fd = openat(proc_fd, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || fd_read(fd, line, sizeof(line) - 1) <= 0)
		return 0;
	/* "pid (name) state ppid", where the name may hold anything. */
	const char *name_end = strrchr(line, ')');
	return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

static int by_parent(const void *a, const void *b)
{
	return ((const struct process *)a)->parent - ((const struct process *)b)->parent;
}

static size_t first_child(const struct process *all, size_t count, pid_t parent)
{
	size_t low = 0, high = count;
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (all[middle].parent < parent)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

int descendants_signal(int signal_number)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_FD int proc_fd = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (proc_fd < 0 || dir_list(&names, proc_fd) < 0)
		return 0;

	AUTO_FREE struct process *all = xcalloc(names.count, sizeof(*all));
	size_t count = 0;
	for (size_t i = 0; i < names.count; i++)
		if (isdigit((unsigned char)names.items[i][0]))
			all[count++] = (struct process){ (pid_t)strtol(names.items[i], NULL, 10),
							 parent_of(proc_fd, names.items[i]) };
	qsort(all, count, sizeof(*all), by_parent);

	AUTO_FREE pid_t *found = xcalloc(count + 1, sizeof(*found));
	size_t found_count = 0;
	found[found_count++] = getpid();
	for (size_t next = 0; next < found_count; next++) {
		for (size_t i = first_child(all, count, found[next]);
		     i < count && all[i].parent == found[next] && found_count <= count; i++) {
			found[found_count++] = all[i].pid;
			kill(all[i].pid, signal_number);
		}
	}
	return (int)found_count - 1;
}
