/* Checking the form of an untrusted object, of which libgit2 takes more than git does. */
#pragma once

#include "base/buf.h"
#include "sync/git/handles.h"

/* What is wrong with the object, as a constant, or NULL. */
const char *vetting_objection(git_object_t type, struct span content);
