#include "backends/worker/cell/place.h"

#include "base/confine.h"
#include "base/fd.h"
#include "base/path.h"

#include <fcntl.h>
#include <sys/stat.h>

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

bool place_root_exists(const char *root, int root_fd)
{
	struct stat by_path, by_fd;
	if (stat(root, &by_path) < 0)
		return errno != ENOENT && errno != ENOTDIR;
	return fstat(root_fd, &by_fd) < 0 ||
	       (by_path.st_dev == by_fd.st_dev && by_path.st_ino == by_fd.st_ino);
}

/* Mounts the folder used in place, or else the root's own. Returns its real path. */
static char *mount_folder(struct place *place, const char *visible, const char *in_place,
			  int root_fd, const char *own_name, bool read_only, struct err *err)
{
	AUTO_FREE char *real = *in_place ? xstrdup(in_place) : path_join(place->root, own_name);
	int fd = *in_place ? open(in_place, O_PATH | O_DIRECTORY | O_CLOEXEC) :
			     confine_open(root_fd, own_name, O_PATH | O_DIRECTORY, 0);
	if (fd < 0) {
		if (*in_place || (errno != ENOENT && errno != ENOTDIR))
			err_sys(err, "cannot open the workspace %s", real);
		else
			err_set(err, ERR_VANISHED, "the sandbox's folder %s has vanished", real);
		return NULL;
	}
	view_add_mount(place->view, visible, fd, read_only, "workspaceAccess");
	view_add_alias(place->view, real, visible);
	return mem_take(&real);
}

int place_open(struct place *place, const char *root, int root_fd,
	       const struct cell_settings *settings, struct err *err)
{
	*place = (struct place){ .root = root, .root_fd = root_fd, .view = view_new() };
	if (!place_root_exists(root, root_fd))
		return err_set(err, ERR_VANISHED, "the sandbox's root %s has vanished", root);

	place->workspace_dir = mount_folder(place, VISIBLE_WORKSPACE, settings->workspace_dir,
					    root_fd, ROOT_WORKSPACE, settings->read_only, err);
	if (!place->workspace_dir)
		return -1;
	if (settings->read_only) {
		place->agent_dir = mount_folder(place, VISIBLE_AGENT, settings->agent_dir, root_fd,
						ROOT_AGENT, true, err);
		if (!place->agent_dir)
			return -1;
	}
	if (settings->mirrored)
		view_protect_git(place->view, "sync.protect");
	for (size_t i = 0; i < settings->protected_paths.count; i++) {
		AUTO_FREE char *path =
			path_join(VISIBLE_WORKSPACE, settings->protected_paths.items[i]);
		view_protect(place->view, path, "sync.protect");
	}
	const char *copy = settings->read_only ? VISIBLE_AGENT : VISIBLE_WORKSPACE;
	view_add_alias(place->view, settings->gateway_workspace, copy);
	view_add_alias(place->view, settings->gateway_workspace_real, copy);
	return 0;
}

void place_clear(struct place *place)
{
	view_free(place->view);
	free(place->workspace_dir);
	free(place->agent_dir);
}

char *place_command_folder(const struct place *place, const char *path, struct err *err)
{
	AUTO_FREE char *visible = view_resolve_folder(place->view, *path ? path : ".", err);
	if (!visible)
		return NULL;
	const char *rest = path_below(visible, VISIBLE_WORKSPACE);
	if (rest)
		return path_join(place->workspace_dir, rest);
	rest = path_below(visible, VISIBLE_AGENT);
	if (rest && place->agent_dir)
		return path_join(place->agent_dir, rest);
	err_set(err, ERR_OUTSIDE, "%s is outside the workspace", path);
	return NULL;
}

void place_command_env(struct strv *env, const struct place *place)
{
	strv_addf(env, "HOME=%s/" ROOT_HOME, place->root);
	strv_addf(env, "TMPDIR=%s/" ROOT_TMP, place->root);
	strv_addf(env, "PATH=%s/" ROOT_HOME "/.local/bin:" SYSTEM_PATH, place->root);
	strv_add(env, "LANG=C.UTF-8");
	strv_setenv(env, "SANDBOX_WORKSPACE", place->workspace_dir);
	if (place->agent_dir)
		strv_setenv(env, "SANDBOX_AGENT_WORKSPACE", place->agent_dir);
}
