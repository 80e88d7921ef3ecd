/* The lines that name a file in a unified diff. */
#pragma once

#include "broker/tools/text/patch_reader.h"

/* Whether the line at index starts with "--- " and the one after it with "+++ ". */
bool unified_names_at(const struct patch_reader *reader, size_t index);
/* Whether those two names belong together, as a removed and an added line hardly would. */
bool unified_names_agree(const struct patch_reader *reader, size_t index);
/* Consumes a header that starts with "diff --git " or with such names. */
int unified_read_header(struct patch_operation *operation, struct patch_reader *reader,
			struct err *err);
/* Fails if the next line announces something that cannot be applied faithfully. */
int unified_check_supported(const struct patch_reader *reader, struct err *err);
