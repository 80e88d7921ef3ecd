#include "broker/checkpoint/idle.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"
#include "broker/bridge/gate.h"
#include "broker/bridge/passage.h"
#include "broker/checkpoint/capture.h"

#include <stdio.h>

#define PAUSE_MIN_MS (SECOND_MS / 2)
#define PAUSE_MAX_MS MINUTE_MS

/* A sandbox that has been used since it was last looked at. */
struct pending {
	char *sandbox;
	int64_t due_ms, awake_ms; /* the second is how long its cell is then to stay */
	struct caller caller;
	struct link *link;
};

struct idle_saver {
	struct broker *broker;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct pending *items;
	size_t count;
	bool has_thread, stopping;
	struct call *saving;
};

static void pending_clear(struct pending *pending)
{
	free(pending->sandbox);
	caller_clear(&pending->caller);
	link_unref(pending->link);
}

/* No gate is held while it fetches, so a `recreate` or `restore` may have come between. */
static int keep_unless_overtaken(struct capture *capture, struct err *err)
{
	const struct record *record = capture->record;
	AUTO_GATE struct gate *gate = gate_enter(capture->call, record->name, err);
	AUTO_RECORD struct record current = { 0 };
	AUTO_CATALOG struct catalog catalog = { 0 };
	AUTO_CHECKPOINT struct checkpoint checkpoint = { 0 };
	if (!gate ||
	    registry_find(&current, capture->call->broker->registry, record->name, err) < 0 ||
	    catalog_read(&catalog, &capture->store, record->name, err) < 0)
		return -1;
	if (current.created_ms != record->created_ms || catalog.count != capture->catalog.count)
		return 0;
	return capture_keep(&checkpoint, capture, "when idle", err);
}

static int save_if_changed(struct call *call, const struct record *record, struct err *err)
{
	AUTO_UNSAVED struct unsaved unsaved = { 0 };
	if (checkpoint_survey(&unsaved, call, record, err) < 0)
		return -1;
	if (unsaved.since_checkpoint.count == 0 && !unsaved.git_changed)
		return 0;
	AUTO_CAPTURE struct capture capture = { call, record, .store = STORE_CLOSED };
	if (capture_begin(&capture, err) < 0 || capture_all(&capture, err) < 0)
		return -1;
	return keep_unless_overtaken(&capture, err);
}

static void look_after(struct call *call, const struct pending *pending)
{
	struct err err;
	struct passage passage = { .link = link_ref(pending->link), .idle_ms = pending->awake_ms };
	int status = registry_find(&passage.record, call->broker->registry, pending->sandbox, &err);
	if (status > 0) {
		call->passage = link_is_down(passage.link) ? NULL : &passage;
		status = save_if_changed(call, &passage.record, &err);
		call->passage = NULL;
	}
	if (status < 0 && !call->cancelled) {
		AUTO_BUF struct buf cause = { 0 };
		text_escape(&cause, span_of(err.msg));
		fprintf(stderr, "sandbox-daemon: cannot checkpoint %s: %s\n", pending->sandbox,
			buf_str(&cause));
	}
	passage_clear(&passage);
}

/* With the lock held, which it gives up meanwhile. */
static void take_turn(struct idle_saver *saver, struct pending *slot)
{
	struct pending pending = *slot;
	*slot = saver->items[--saver->count];
	struct call call = { .broker = saver->broker, .caller = &pending.caller };
	call_init(&call);
	saver->saving = &call;
	pthread_mutex_unlock(&saver->lock);
	look_after(&call, &pending);
	pthread_mutex_lock(&saver->lock);
	saver->saving = NULL;
	call_clear(&call);
	pending_clear(&pending);
}

static void *run(void *argument)
{
	struct idle_saver *saver = argument;
	LOCK_SCOPE(&saver->lock);
	while (saver->count > 0 && !saver->stopping) {
		struct pending *next = saver->items;
		for (size_t i = 1; i < saver->count; i++)
			if (saver->items[i].due_ms < next->due_ms)
				next = &saver->items[i];
		if (next->due_ms <= clock_now_ms())
			take_turn(saver, next);
		else
			cond_wait_until(&saver->changed, &saver->lock, next->due_ms);
	}
	saver->has_thread = false;
	pthread_cond_broadcast(&saver->changed);
	return NULL;
}

struct idle_saver *idle_saver_new(struct broker *broker)
{
	struct idle_saver *saver = xmalloc(sizeof(*saver));
	*saver = (struct idle_saver){ .broker = broker, .lock = PTHREAD_MUTEX_INITIALIZER };
	cond_init(&saver->changed);
	return saver;
}

void idle_saver_free(struct idle_saver *saver)
{
	pthread_mutex_lock(&saver->lock);
	saver->stopping = true;
	if (saver->saving)
		call_cancel(saver->saving, true);
	pthread_cond_broadcast(&saver->changed);
	while (saver->has_thread)
		pthread_cond_wait(&saver->changed, &saver->lock);
	pthread_mutex_unlock(&saver->lock);
	for (size_t i = 0; i < saver->count; i++)
		pending_clear(&saver->items[i]);
	free(saver->items);
	free(saver);
}

static struct pending *emptied_slot(struct idle_saver *saver, const char *sandbox)
{
	for (size_t i = 0; i < saver->count; i++) {
		if (text_equal(saver->items[i].sandbox, sandbox)) {
			pending_clear(&saver->items[i]);
			return &saver->items[i];
		}
	}
	return ARRAY_PUSH(saver->items, saver->count);
}

void idle_saver_note(struct idle_saver *saver, const struct call *call)
{
	const struct passage *passage = call->passage;
	if (!passage || !passage->link ||
	    !text_equal(passage->record.workspace_mode, workspace_mode_name(WORKSPACE_REMOTE)))
		return;
	/* While the cell is still awake, and without keeping it so for longer. */
	int64_t pause_ms =
		passage->idle_ms / 2 < PAUSE_MAX_MS ? passage->idle_ms / 2 : PAUSE_MAX_MS;
	LOCK_SCOPE(&saver->lock);
	struct pending *pending = emptied_slot(saver, passage->record.name);
	*pending = (struct pending){
		.sandbox = xstrdup(passage->record.name),
		.due_ms = clock_now_ms() + (pause_ms > PAUSE_MIN_MS ? pause_ms : PAUSE_MIN_MS),
		.awake_ms = passage->idle_ms - pause_ms,
		.link = link_ref(passage->link),
	};
	caller_copy(&pending->caller, call->caller);
	struct err next_call_tries_again;
	if (saver->has_thread)
		pthread_cond_signal(&saver->changed);
	else
		saver->has_thread = thread_start(run, saver, &next_call_tries_again) == 0;
}
