/* One request's picture of the sandbox: its folders, as the file tools and commands see them. */
#pragma once

#include "backends/protocol.h"
#include "backends/worker/files/view.h"
#include "backends/worker/jail/jail.h"

struct place {
	const struct cell_settings *settings;
	struct folders folders;
	struct view *view;
	/* Set by place_enter(). */
	struct jail *jail;
	bool runs_command;
};

/* Opens the folders afresh, so that one which has vanished is noticed. */
int place_open(struct place *place, const char *root, int root_fd,
	       const struct cell_settings *settings, struct err *err);
/* Gets the jail, and shows the file tools what it shows. */
int place_enter(struct place *place, struct warden *warden, bool runs_command,
		struct stream *stream, struct err *err);
void place_clear(struct place *place);
/* Whether the path still leads to the root that the cell was started on. */
bool place_root_exists(const char *root, int root_fd);

/* Opens ROOT_WORKSPACE or ROOT_AGENT, or the folder that takes its place. Sets errno. */
int place_open_folder(const struct place *place, const char *folder, int flags);

/* The path by which a command reaches one of the sandbox's folders. Free it. */
char *place_command_folder(const struct place *place, const char *path, struct err *err);
/* The variables that every command starts with. */
void place_command_env(struct strv *env, const struct place *place);
