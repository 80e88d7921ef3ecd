/* Sandboxes as a table for people. */
#pragma once

#include "broker/json.h"

/* Appends an array of sandboxes as `list` returns them. */
void listing_render(struct buf *out, const json_t *sandboxes);
