/* The host's end of a channel, for the steward and the cell alike. */
#pragma once

#include "base/stream.h"

/* Answers one stream, on a thread of its own. After -1 the error is sent to the peer. */
typedef int service_handler(struct stream *stream, struct err *err);

/* Greets the worker and serves the socket until it has closed and every handler has returned. */
void service_run(int socket_fd, service_handler *handler);
