/* One connection to the daemon: JSON-RPC in and out, and a thread for each call. */
#pragma once

#include "broker/daemon/daemon.h"

/* Takes the socket. On success, daemon_client_gone() follows when it and its calls have ended. */
int client_start(struct daemon *daemon, int fd, struct err *err);
