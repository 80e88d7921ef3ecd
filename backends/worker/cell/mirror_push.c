/* Taking the gateway's changes. One that does not fit is left undone, for the report to tell. */
#include "backends/worker/cell/mirror.h"
#include "base/clock.h"
#include "base/confine.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/thread.h"
#include "sync/apply.h"

#include <fcntl.h>

#define ORDER_POLL_MS 50
/* An earlier push left the daemon before this one did, so it can only be a moment away. */
#define ORDER_POLLS 200

/* Removes the folders above a deleted path whose own deletion was only waiting for it. */
static void finish_folder_deletions(struct replica *replica, const struct item *deleted)
{
	AUTO_BUF struct buf path = { 0 };
	for (struct item *folder = deleted->parent;
	     (folder->flags & ITEM_DECLINED) && folder->base.kind == KIND_ABSENT;
	     folder = folder->parent) {
		AUTO_FD int parent_fd =
			confine_open_parent(replica->root_fd, item_path(&path, folder));
		if (parent_fd < 0 || unlinkat(parent_fd, folder->name, AT_REMOVEDIR) < 0)
			return;
		replica_mark(replica, folder, ITEM_TOUCHED);
	}
}

static void refuse(struct refusals *refusals, const char *path, const char *reason)
{
	if (refusals->listed.count / 2 >= REPORT_MAX_SKIPPED) {
		refusals->unlisted++;
		return;
	}
	strv_add(&refusals->listed, path);
	strv_add(&refusals->listed, reason);
}

static void forget_settled_refusals(struct mirror *mirror)
{
	struct refusals *refusals = &mirror->refusals;
	AUTO_STRV struct strv old = refusals->listed;
	refusals->listed = (struct strv){ 0 };
	for (size_t i = 0; i < old.count; i += 2)
		if (replica_reach(&mirror->replica, old.items[i])->flags & ITEM_UNSETTLED)
			refuse(refusals, old.items[i], old.items[i + 1]);
	if (refusals->listed.count == 0)
		refusals->unlisted = 0;
}

/* Returns whether the change now holds. */
static bool carry_out(struct mirror *mirror, struct delivery *delivery, struct item *item,
		      const struct arrival *arrival)
{
	const struct replica_hooks *hooks = &mirror->replica.hooks;
	if (arrival->state == ARRIVAL_BROKEN) {
		refuse(&mirror->refusals, arrival->path, strerror(arrival->failure));
	} else if (arrival->state != ARRIVAL_READY) {
		mirror->report.flags |= REPORT_MORE;
		mirror->clashed = true;
	}
	if (arrival->state != ARRIVAL_READY)
		return false;

	struct sighting seen = sighting_take(&mirror->replica, arrival->path);
	if (version_equal(&seen.version, &arrival->now))
		return true;
	if (!kind_syncs(seen.version.kind) ||
	    (seen.version.kind != KIND_ABSENT &&
	     hooks->ignores(mirror, arrival->path, seen.version.kind == KIND_FOLDER))) {
		refuse(&mirror->refusals, arrival->path,
		       "the sandbox has something ignored, special or unreadable there");
		return false;
	}
	if (seen.blocked || !version_equal(&seen.version, &arrival->base)) {
		mirror->clashed = true;
		return false;
	}

	enum apply_result result = apply_with_force(delivery, arrival, &seen);
	if (result == APPLY_NOT_EMPTY && arrival->now.kind == KIND_ABSENT) {
		/* It stays for the sake of what is in it, but must not come back by itself. */
		replica_set_base(&mirror->replica, item, &arrival->now);
		item->flags |= ITEM_DECLINED;
		return true;
	}
	if (result == APPLY_FAILED || result == APPLY_NOT_EMPTY)
		refuse(&mirror->refusals, arrival->path, strerror(errno));
	mirror->clashed |= result == APPLY_OVERTAKEN || result == APPLY_NOT_EMPTY;
	return result == APPLY_DONE;
}

static int carry_out_batch(struct mirror *mirror, struct delivery *delivery, struct err *err)
{
	struct replica *replica = &mirror->replica;
	delivery_flush(delivery);
	for (size_t i = 0; i < delivery->count; i++)
		item_unset(replica_reach(replica, delivery->arrivals[i].path), ITEM_UNSETTLED);
	forget_settled_refusals(mirror);
	for (size_t i = 0; i < delivery->count; i++) {
		const struct arrival *arrival = &delivery->arrivals[i];
		struct item *item = replica_reach(replica, arrival->path);
		item_unset(item, ITEM_DECLINED | ITEM_SEEDED);
		bool holds = carry_out(mirror, delivery, item, arrival);
		if (holds)
			replica_set_base(replica, item, &arrival->now);
		if (holds && arrival->now.kind == KIND_ABSENT)
			finish_folder_deletions(replica, item);
		replica_mark(replica, item, ITEM_TOUCHED | (holds ? 0 : ITEM_UNSETTLED));
	}
	return delivery_end_batch(delivery, err);
}

static int settle(struct replica *replica, struct wire *wire, struct err *err)
{
	const char *path = wire_str(wire);
	struct version version = version_get(wire);
	enum settlement how = wire_u8(wire);
	wire->bad = wire->bad || !path_is_plain(path);
	if (wire_finish(wire, "settlement", err) < 0)
		return -1;
	struct item *item = replica_reach(replica, path);
	if (item->flags & ITEM_UNSETTLED)
		replica_mark(replica, item, ITEM_UNSAVED);
	item_unset(item, ITEM_UNSETTLED | ITEM_WHOLE);
	if (how == SETTLE_BASE)
		replica_set_base(replica, item, &version);
	else if (version_equal(&item->now, &version))
		item->flags |= how == SETTLE_DECLINE ? ITEM_DECLINED : ITEM_WHOLE;
	return 0;
}

static int take_rules(struct mirror *mirror, struct buf *encoded, struct span piece,
		      struct err *err)
{
	if (ignore_check_size(encoded->len + piece.len, err) < 0)
		return -1;
	buf_add(encoded, piece.data, piece.len);
	if (piece.len > 0)
		return 0;
	struct ignore *ignore = ignore_decode(buf_span(encoded), err);
	if (!ignore)
		return -1;
	ignore_free(mirror->ignore);
	mirror->ignore = ignore;
	mirror->rules_changed = true;
	return 0;
}

static int take_body(struct mirror_turn *turn, struct err *err)
{
	struct mirror *mirror = turn->mirror;
	AUTO_BUF struct buf rules = { 0 };
	AUTO_DELIVERY struct delivery delivery;
	delivery_init(&delivery, &mirror->replica, mirror->state_fd, "staging");
	struct message message;
	int status;
	while ((status = stream_receive(&message, turn->stream, err)) == 0 &&
	       message.type != MSG_END) {
		if (message.type == MSG_RULES)
			status = take_rules(mirror, &rules, message.payload, err);
		else if (message.type == MSG_SETTLE)
			status = settle(&mirror->replica, &message.wire, err);
		else if (message.type == MSG_SYNC_CHANGE)
			status = delivery_receive(&delivery, turn->stream, &message, err);
		else
			status = stream_unexpected(&message, err);
		if (status < 0 || (delivery.count == DELIVERY_BATCH &&
				   carry_out_batch(mirror, &delivery, err) < 0))
			return -1;
	}
	if (status < 0)
		return -1;
	wire_raw(&message.wire, turn->base_sum.bytes, DIGEST_BYTES);
	return carry_out_batch(mirror, &delivery, err);
}

static int await_earlier_pushes(struct mirror_turn *turn, struct err *err)
{
	struct mirror *mirror = turn->mirror;
	uint64_t needed = turn->turn.sequence - (turn->turn.flags & TURN_PUSH ? 1 : 0);
	for (int polls = 0; mirror->report.epoch == turn->turn.epoch && polls < ORDER_POLLS;
	     polls++) {
		if (mirror->report.sequence >= needed)
			return 0;
		polls -= cond_wait_until(&mirror->pushed, &mirror->lock,
					 clock_now_ms() + ORDER_POLL_MS);
	}
	return turn_stale(err);
}

static int admit_request(struct mirror_turn *turn)
{
	forget_settled_refusals(turn->mirror);
	strv_extend(&turn->refusals.listed, &turn->mirror->refusals.listed);
	turn->refusals.unlisted = turn->mirror->refusals.unlisted;
	return 0;
}

int mirror_take_push(struct mirror_turn *turn, struct err *err)
{
	struct mirror *mirror = turn->mirror;
	struct message message;
	if (stream_expect(&message, turn->stream, MSG_TURN, err) < 0)
		return -1;
	turn_get(&turn->turn, &message.wire);
	TALKER_LOCK_SCOPE(&mirror->talker, &mirror->lock, turn->stream);
	if (wire_finish(&message.wire, "turn", err) < 0 ||
	    mirror_attach(mirror, turn->place, err) < 0 ||
	    (!(turn->turn.flags & TURN_VERIFY) && await_earlier_pushes(turn, err) < 0))
		return -1;
	if (!(turn->turn.flags & TURN_PUSH))
		return admit_request(turn);

	struct err ignored;
	mirror->clashed = false;
	talker_set(&mirror->talker, turn->stream);
	int status = take_body(turn, err);
	talker_set(&mirror->talker, NULL);
	index_save(&mirror->index, &mirror->replica, &ignored);
	mirror->report.epoch = status == 0 ? turn->turn.epoch : 0;
	mirror->report.sequence = turn->turn.sequence;
	pthread_cond_broadcast(&mirror->pushed);
	if (status < 0)
		return -1;
	return mirror->clashed && (turn->turn.flags & TURN_STRICT) ? turn_clash(err) :
								     admit_request(turn);
}
