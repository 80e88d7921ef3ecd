/* Decides where in a file each hunk of an operation belongs. */
#pragma once

#include "broker/tools/text/line_index.h"
#include "broker/tools/text/patch.h"

struct locator {
	struct line_index *index;
	bool unified;
	size_t cursor;	 /* the line from which the next hunk is sought */
	ptrdiff_t drift; /* how far the last numbered hunk was from where it said */
};

/*
 * Gives the number of lines before the hunk, and moves on. Takes a blank last line out of the
 * hunk if it only fits without.
 */
int hunk_locate(size_t *start, struct locator *locator, struct hunk *hunk, struct err *err);
