/* How results tell of a file. */
#pragma once

#include "broker/json.h"

#include <stdint.h>

/* Sets `type`, `size`, `mode` and `mtimeMs`. mode is a whole st_mode. */
void file_status_describe(json_t *object, uint32_t mode, uint64_t size, uint64_t mtime_ms);
