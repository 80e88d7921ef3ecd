#include "broker/tools/file_status.h"

#include <sys/stat.h>

static const char *type_name(uint32_t mode)
{
	return S_ISREG(mode) ? "file" :
	       S_ISDIR(mode) ? "directory" :
	       S_ISLNK(mode) ? "symlink" :
			       "other";
}

void file_status_describe(json_t *object, uint32_t mode, uint64_t size, uint64_t mtime_ms)
{
	json_object_update_new(object,
			       json_pack("{s:s,s:I,s:i,s:I}", "type", type_name(mode), "size",
					 (json_int_t)size, "mode", (int)(mode & 07777), "mtimeMs",
					 (json_int_t)mtime_ms));
}
