#include "sync/git/packing.h"

#include "base/fd.h"
#include "sync/git/content.h"

#include <fcntl.h>

static int flush_file(const char *path, struct err *err)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd < 0 || fsync(fd) < 0 ? err_sys(err, "cannot flush %s to disk", path) : 0;
}

int packing_write_tight(const struct selection *selection, const char *folder, struct err *err)
{
	AUTO_GIT(git_odb) *odb = NULL;
	AUTO_GIT(git_packbuilder) *builder = NULL;
	if (selection->wanted_count == 0)
		return 0;
	if (git_repository_odb(&odb, selection->repository) < 0 ||
	    git_packbuilder_new(&builder, selection->repository) < 0)
		return handle_failure(err, "start a pack");
	for (size_t i = 0; i < selection->count; i++) {
		const struct selected *item = selection->items[i];
		if (item->wanted && content_check_size(odb, item, err) < 0)
			return -1;
		if (item->wanted && git_packbuilder_insert(builder, &item->id, item->name) < 0)
			return handle_failure(err, "read an object");
	}
	if (git_packbuilder_write(builder, folder, 0, NULL, NULL) < 0)
		return handle_failure(err, "write a pack");
	AUTO_FREE char *pack = xasprintf("%s/pack-%s.pack", folder, git_packbuilder_name(builder));
	AUTO_FREE char *index = xasprintf("%s/pack-%s.idx", folder, git_packbuilder_name(builder));
	return flush_file(pack, err) < 0 || flush_file(index, err) < 0 ? -1 :
									 flush_file(folder, err);
}
