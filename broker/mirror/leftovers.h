/* Files that a removal, cut off half way, left under a temporary name in the local folder. */
#pragma once

#include "broker/mirror/mirror.h"
#include "sync/delivery.h"

/* The temporary names in the folder that was searched last. Starts zeroed. */
struct leftovers {
	char *folder;
	struct strv names;
};

void leftovers_clear(struct leftovers *leftovers);
/* Removes those beside the arrival's path that equal its base, which the history has. */
void leftovers_finish_removal(struct leftovers *leftovers, struct mirror *mirror,
			      const struct arrival *arrival);
