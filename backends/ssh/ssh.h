/* A worker on another machine, behind one SSH connection per host and identity. */
#pragma once

#include "backends/backend.h"

extern const struct backend ssh_backend;
