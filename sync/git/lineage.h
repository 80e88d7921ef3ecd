/* Which commits come before which, in a shallow repository too. */
#pragma once

#include "sync/git/handles.h"

/* Whether `earlier` is the tip or one of its ancestors, as far as the repository has them. */
bool lineage_includes(git_repository *repository, const git_oid *tip, const git_oid *earlier);
