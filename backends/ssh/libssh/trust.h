/* Deciding whether the server is the host that was meant. No file is ever written. */
#pragma once

#include "backends/ssh/known_hosts.h"
#include "backends/ssh/login.h"

#include <libssh/libssh.h>

/* Before connecting: asks a server with several keys for one that is known. */
void trust_prefer_known(ssh_session session, const struct known_hosts *known);
/* After connecting, before any credential is offered. */
int trust_check(struct strv *notices, ssh_session session, const struct known_hosts *known,
		const struct login *login, struct err *err);
