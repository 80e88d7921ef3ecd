#include "broker/checkpoint/rebase.h"

#include "base/fd.h"
#include "base/text.h"
#include "broker/mirror/merge.h"
#include "broker/mirror/push.h"
#include "broker/mirror/push_times.h"
#include "broker/mirror/restored.h"

static void keep_contents(const struct mirror *mirror, const struct store *store,
			  const struct replica *bases)
{
	AUTO_BUF struct buf path = { 0 };
	for (const struct item *item = bases->root; (item = replica_next(item, bases->root));) {
		if (!kind_is_file(item->base.kind))
			continue;
		const struct item *present = replica_find(&mirror->replica, item_path(&path, item));
		bool is_new = !present || !version_equal(&present->base, &item->base);
		if (!(item->flags & BASE_IS_STORED) &&
		    !(is_new && version_equal(&item->now, &item->base)))
			continue;
		AUTO_FD int fd = store_open_object(store, &item->base.digest);
		if (fd >= 0)
			merge_keep_restored_base(mirror, path.data, fd);
	}
}

/*
 * In a mirror, a path that only this very sandbox has changed since keeps its base, so that the
 * restore takes that work back here too. Returns how many other files have changed since.
 */
static size_t set_bases(struct mirror *mirror, const struct record *record,
			const struct checkpoint *target, const struct replica *bases)
{
	struct replica *replica = &mirror->replica;
	bool undoes = record_is_mirrored(record) && target->created_ms == record->created_ms;
	AUTO_BUF struct buf path = { 0 };
	size_t count = 0;
	for (const struct item *item = bases->root; (item = replica_next(item, bases->root));)
		replica_reach(replica, item_path(&path, item));
	for (struct item *item = replica->root; (item = replica_next(item, replica->root));) {
		const struct item *then = replica_find(bases, item_path(&path, item));
		struct version base = then ? then->base : (struct version){ 0 };
		if (version_equal(&item->base, &base) ||
		    (undoes && !push_times_is_after(mirror->dir_fd, path.data, target->looked_ms)))
			continue;
		count += kind_is_file(base.kind) || kind_is_file(item->base.kind);
		mirror_settle(mirror, item, &base);
	}
	return count;
}

static int reinstate(struct visit *visit, struct capture *capture, const struct checkpoint *target,
		     const struct replica *bases, struct err *err)
{
	struct mirror *mirror = visit->mirror;
	bool is_mirrored = record_is_mirrored(capture->record);
	AUTO_STREAM struct stream *stream = push_open(visit, false, err);
	if (!stream)
		return -1;
	if (!is_mirrored) {
		keep_contents(mirror, &capture->store, bases);
		if (restored_write(mirror->dir_fd, bases, err) < 0)
			return -1;
	}
	size_t newer = set_bases(mirror, capture->record, target, bases);
	struct message done;
	if (push_send(visit, stream, TURN_NAMES_ONLY, false, err) < 0 ||
	    stream_send(stream, OP_SYNC, NO_PAYLOAD, err) < 0 ||
	    stream_expect(&done, stream, MSG_DONE, err) < 0) {
		mirror->peer = 0;
		return -1;
	}
	if (newer > 0)
		call_notice(capture->call,
			    "files that have changed locally since the checkpoint keep those "
			    "changes: %zu; %s",
			    newer,
			    is_mirrored ? "the sandbox gets them again" :
					  "`sandbox push` sends them to the sandbox");
	return 0;
}

int rebase_begin(struct rebase *rebase, struct capture *capture, const struct checkpoint *target,
		 const struct replica *bases, struct err *err)
{
	struct passage *passage = capture->call->passage;
	/* Otherwise the files are those of a private workspace, with no local work to spare. */
	if (!text_equal(capture->record->access, workspace_access_name(ACCESS_RW)))
		return 0;
	rebase->owns_visit = !passage->visit;
	if (rebase->owns_visit &&
	    !(passage->visit = visit_begin(capture->call, passage, false, err)))
		return -1;
	rebase->visit = passage->visit;
	pthread_mutex_lock(&rebase->visit->mirror->lock);
	if (reinstate(rebase->visit, capture, target, bases, err) < 0)
		return err_wrap(err, "cannot restore the sync state of checkpoint %s", target->id);
	return 0;
}

void rebase_end(struct rebase *rebase)
{
	struct visit *visit = mem_take(&rebase->visit);
	if (!visit)
		return;
	pthread_mutex_unlock(&visit->mirror->lock);
	if (rebase->owns_visit)
		json_decref(visit_end(mem_take(&visit->passage->visit)));
}
