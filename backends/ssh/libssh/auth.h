#pragma once

#include "backends/ssh/login.h"

#include <libssh/libssh.h>

/* Offers the login's keys in turn. Blocks, and never prompts. */
int authenticate(ssh_session session, const struct login *login, struct err *err);
