#include "broker/mirror/restored.h"

#include "base/file.h"
#include "broker/mirror/merge.h"
#include "sync/change.h"
#include "sync/snapshot.h"

#include <errno.h>

#define RESTORED_FILE "restored"

int restored_write(int dir_fd, const struct replica *bases, struct err *err)
{
	AUTO_BUF struct buf list = { 0 }, path = { 0 };
	for (const struct item *item = bases->root; (item = replica_next(item, bases->root));) {
		if (item->base.kind == KIND_ABSENT || item->base.kind == KIND_FOLDER)
			continue;
		wire_put_str(&list, item_path(&path, item));
		version_put(&list, &item->base);
	}
	return file_replace(dir_fd, RESTORED_FILE, buf_span(&list), 0600, err);
}

int restored_read(struct replica *bases, int dir_fd, struct err *err)
{
	AUTO_BUF struct buf list = { 0 };
	if (file_read(&list, dir_fd, RESTORED_FILE, 2 * SNAPSHOT_MAX_BYTES, err) < 0)
		return err->sys_errno == ENOENT ? 0 : -1;
	replica_init(bases, -1, &(struct replica_hooks){ 0 });
	for (struct wire wire = wire_over(buf_span(&list)); wire.left > 0 && !wire.bad;) {
		struct item *item = replica_reach(bases, wire_str(&wire));
		item->base = version_get(&wire);
	}
	return 0;
}

bool restored_rebase(enum version_kind *then, struct buf *before, const struct replica *bases,
		     int dir_fd, const char *path, enum version_kind now, struct span after)
{
	if (!bases->root)
		return true;
	const struct item *item = replica_find(bases, path);
	struct version base = item ? item->base : (struct version){ 0 };
	struct digest digest = digest_of(after);
	if (base.kind == now && (now == KIND_ABSENT || digest_equal(&digest, &base.digest)))
		return false;
	AUTO_BUF struct buf content = { 0 };
	if (base.kind == KIND_ABSENT || merge_read_kept(&content, dir_fd, path, &base)) {
		*then = base.kind;
		buf_clear(before);
		*before = content;
		content = (struct buf){ 0 };
	}
	return true;
}
