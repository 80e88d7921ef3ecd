#include "sync/gateway/holds.h"

#include "base/file.h"
#include "base/path.h"
#include "base/wire.h"
#include "sync/ignore.h"
#include "sync/path_set.h"

#include <errno.h>

#define FORMAT_VERSION 1
#define HOLDS_MAX_BYTES (IGNORE_MAX_BYTES / 2)

int holds_load(struct strv *held, int store_fd, struct err *err)
{
	AUTO_BUF struct buf content = { 0 };
	if (file_read(&content, store_fd, HOLDS_FILE, HOLDS_MAX_BYTES, err) < 0)
		return err->sys_errno == ENOENT ? 0 : -1;
	struct wire wire = wire_over(buf_span(&content));
	uint32_t version = wire_u32(&wire);
	if (version > FORMAT_VERSION)
		return err_set(err, ERR_VERSION, "the list of held paths is from a newer version");
	wire_strv(&wire, held);
	path_set_settle(held);
	if (version == FORMAT_VERSION && wire_done(&wire))
		return 0;
	err_set(err, ERR_IO, "the list of held paths is damaged");
	return err_hint(err,
			"Check the workspace's ignore rules, then run `sandbox sync --release .`.");
}

int holds_save(int store_fd, const struct strv *held, struct err *err)
{
	AUTO_BUF struct buf content = { 0 };
	wire_put_u32(&content, FORMAT_VERSION);
	wire_put_strv(&content, held);
	if (content.len <= HOLDS_MAX_BYTES)
		return file_replace(store_fd, HOLDS_FILE, buf_span(&content), 0600, err);
	err_set(err, ERR_LIMIT, "the names of %zu ignored paths are over the limit of %zu MiB",
		held->count, HOLDS_MAX_BYTES / MIB);
	return err_hint(err, "Ignore whole folders rather than the files in them.");
}

int holds_release(struct strv *released, int store_fd, const char *path, struct err *err)
{
	AUTO_STRV struct strv held = { 0 }, kept = { 0 };
	if (holds_load(&held, store_fd, err) < 0) {
		/* Lifting all holds is the way out of a damaged list. */
		bool start_over = !*path && err->kind == ERR_IO;
		return start_over ? holds_save(store_fd, &kept, err) : -1;
	}
	for (size_t i = 0; i < held.count; i++) {
		const char *item = held.items[i], *below = path_below(path, item);
		if (below && *below) {
			err_set(err, ERR_INVALID, "%s is held with the whole folder %s", path,
				item);
			return err_hint(err,
					"Release that folder, once rules cover what must stay.");
		}
		strv_add(path_below(item, path) ? released : &kept, item);
	}
	return kept.count == held.count ? 0 : holds_save(store_fd, &kept, err);
}
