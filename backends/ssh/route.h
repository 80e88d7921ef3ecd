/* Where an SSH connection goes, what it logs in with and whom it trusts. */
#pragma once

#include "backends/backend.h"
#include "backends/ssh/target.h"
#include "secrets/identity.h"

/* One kind of SSH material. At most one of data and file is set. */
struct material {
	struct secret data;
	char *file;
	char *config_key; /* the one that set it, or else the one to set */
};

struct route {
	struct target target;
	bool strict;
	struct material materials[IDENTITY_PART_COUNT];
	struct strv known_hosts_files; /* the first is the user's own, unless that is data */
	char *agent_socket;	       /* NULL when a key is configured */
	struct strv default_keys;      /* empty when a key is configured */
	char *target_config_key;
	char *state_dir;
};

int ssh_route_target(struct target *target, const struct settings *settings, struct err *err);
/* See struct backend. */
struct route *ssh_route_new(struct buf *key, const struct settings *settings,
			    const struct caller *caller, const char *state_dir, struct err *err);
void ssh_route_free(struct route *route);
