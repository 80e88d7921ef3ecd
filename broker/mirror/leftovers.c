#include "broker/mirror/leftovers.h"

#include "base/confine.h"
#include "base/dir.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "sync/sighting.h"

void leftovers_clear(struct leftovers *leftovers)
{
	free(mem_take(&leftovers->folder));
	strv_clear(&leftovers->names);
}

static void search(struct leftovers *leftovers, int folder_fd, const char *folder)
{
	if (text_equal(leftovers->folder, folder))
		return;
	AUTO_STRV struct strv names = { 0 };
	free(leftovers->folder);
	leftovers->folder = xstrdup(folder);
	strv_clear(&leftovers->names);
	if (dir_list(&names, folder_fd) < 0)
		return;
	for (size_t i = 0; i < names.count; i++)
		if (text_starts_with(names.items[i], FILE_TEMP_PREFIX))
			strv_add(&leftovers->names, names.items[i]);
}

void leftovers_finish_removal(struct leftovers *leftovers, struct mirror *mirror,
			      const struct arrival *arrival)
{
	if (arrival->base.kind == KIND_ABSENT || arrival->base.kind == KIND_FOLDER)
		return;
	AUTO_FREE char *folder = path_parent(arrival->path);
	AUTO_FD int folder_fd = confine_open_parent(mirror->workspace.root_fd, arrival->path);
	if (folder_fd < 0)
		return;
	search(leftovers, folder_fd, folder);
	for (size_t i = 0; i < leftovers->names.count; i++) {
		AUTO_FREE char *path = path_join(folder, leftovers->names.items[i]);
		struct sighting seen = sighting_take(&mirror->replica, path);
		if (version_equal(&seen.version, &arrival->base))
			unlinkat(folder_fd, leftovers->names.items[i], 0);
	}
}
