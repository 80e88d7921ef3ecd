#include "broker/bridge/link.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/mux.h"
#include "base/text.h"
#include "base/thread.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/socket.h>

#define PING_INTERVAL_MS (4 * SECOND_MS)
#define SILENCE_LIMIT_MS (12 * SECOND_MS)
#define STEWARD_IDLE_MS (10 * MINUTE_MS)
#define CLOSE_WAIT_MS SECOND_MS

enum link_state { LINK_OPENING, LINK_UP, LINK_DOWN, LINK_REAPED };

struct channel {
	uint32_t id;
	char *root; /* "" for the steward */
	struct mux *mux;
	int64_t idle_ms;
};

struct link {
	atomic_int references;
	const struct backend *backend;
	struct route *route;
	struct transport transport;
	/* Taken before `lock`. Guards the socket against closing, too. */
	pthread_mutex_t write_lock;
	int write_fd;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	enum link_state state;
	struct err failure;
	int64_t used_ms;
	/* Frames for the worker itself. They leave with the next write, so queuing never blocks. */
	struct buf control;
	struct channel *channels;
	size_t channel_count;
	uint32_t last_channel_id;
};

struct link *link_ref(struct link *link)
{
	link->references++;
	return link;
}

void link_unref(struct link *link)
{
	if (!link || --link->references > 0)
		return;
	buf_clear(&link->control);
	free(link->channels);
	free(link);
}

static void transmit(void *context, struct span frames)
{
	struct link *link = context;
	LOCK_SCOPE(&link->write_lock);
	pthread_mutex_lock(&link->lock);
	AUTO_BUF struct buf control = link->control;
	link->control = (struct buf){ 0 };
	pthread_mutex_unlock(&link->lock);
	if (link->write_fd >= 0 && fd_write_all(link->write_fd, control.data, control.len) == 0)
		fd_write_all(link->write_fd, frames.data, frames.len);
}

static void channel_finished(void *link)
{
	link_unref(link);
}

static void remove_channel(struct link *link, size_t index, const struct err *why)
{
	struct channel channel = link->channels[index];
	link->channels[index] = link->channels[--link->channel_count];
	frame_put(&link->control,
		  &(struct frame){ .channel = channel.id, .kind = FRAME_DISCONNECT });
	mux_release(channel.mux, why);
	free(channel.root);
}

static struct stream *open_stream(struct link *link, enum service service, const char *root,
				  const char *owner, int64_t idle_ms)
{
	static const struct mux_ops ops = { .transmit = transmit, .finished = channel_finished };
	LOCK_SCOPE(&link->lock);
	link->used_ms = clock_now_ms();
	for (size_t i = 0; i < link->channel_count; i++) {
		if (text_equal(link->channels[i].root, root)) {
			link->channels[i].idle_ms = idle_ms;
			return mux_open(link->channels[i].mux);
		}
	}

	struct channel *channel = ARRAY_PUSH(link->channels, link->channel_count);
	channel->id = ++link->last_channel_id;
	channel->root = xstrdup(root);
	channel->idle_ms = idle_ms;
	channel->mux = mux_new(&ops, link_ref(link), channel->id);
	AUTO_BUF struct buf request = { 0 };
	wire_put_u8(&request, (uint8_t)service);
	wire_put_str(&request, root);
	wire_put_str(&request, owner);
	frame_put(&link->control, &(struct frame){ .channel = channel->id,
						   .kind = FRAME_CONNECT,
						   .payload = buf_span(&request) });
	struct stream *stream = mux_open(channel->mux);
	if (link->state > LINK_UP)
		remove_channel(link, link->channel_count - 1, &link->failure);
	return stream;
}

struct stream *link_open_steward(struct link *link)
{
	return open_stream(link, SERVICE_STEWARD, "", "", STEWARD_IDLE_MS);
}

struct stream *link_open_cell(struct link *link, const char *root, const char *owner,
			      int64_t idle_ms)
{
	return open_stream(link, SERVICE_CELL, root, owner, idle_ms);
}

void link_forget_cell(struct link *link, const char *root)
{
	struct err why;
	err_set(&why, ERR_LINK, "the sandbox was stopped");
	LOCK_SCOPE(&link->lock);
	for (size_t i = link->channel_count; i-- > 0;)
		if (text_equal(link->channels[i].root, root))
			remove_channel(link, i, &why);
}

static int route_frame(struct link *link, const struct frame *frame, struct err *err)
{
	LOCK_SCOPE(&link->lock);
	for (size_t i = 0; i < link->channel_count; i++) {
		if (link->channels[i].id != frame->channel)
			continue;
		struct wire wire = wire_over(frame->payload);
		if (frame->kind == FRAME_DISCONNECT)
			wire_err(&wire, err);
		else if (mux_input(link->channels[i].mux, frame, err) == 0)
			return 0;
		/* One cell's nonsense costs its own channel, not its neighbours'. */
		remove_channel(link, i, err);
		return 0;
	}
	if (frame->kind == FRAME_PONG ||
	    (frame->channel > 0 && frame->channel <= link->last_channel_id))
		return 0;
	return err_set(err, ERR_PROTOCOL,
		       "the host sent a frame for a channel that was never opened");
}

static void retire_idle_channels(struct link *link)
{
	struct err unused;
	err_set(&unused, ERR_LINK, "the channel was idle");
	int64_t now_ms = clock_now_ms();
	LOCK_SCOPE(&link->lock);
	for (size_t i = link->channel_count; i-- > 0;) {
		int64_t idle_since_ms = mux_idle_since_ms(link->channels[i].mux);
		if (idle_since_ms == NO_DEADLINE)
			link->used_ms = now_ms;
		else if (now_ms - idle_since_ms > link->channels[i].idle_ms)
			remove_channel(link, i, &unused);
	}
}

/* The reader must never block in a write, or it could not notice that the link has gone silent. */
static void ping(struct link *link)
{
	if (pthread_mutex_trylock(&link->write_lock) != 0)
		return;
	pthread_mutex_lock(&link->lock);
	frame_put(&link->control, &(struct frame){ .kind = FRAME_PING });
	ssize_t sent = send(link->write_fd, link->control.data, link->control.len, MSG_DONTWAIT);
	buf_consume(&link->control, sent > 0 ? (size_t)sent : 0);
	pthread_mutex_unlock(&link->lock);
	pthread_mutex_unlock(&link->write_lock);
}

struct listener {
	struct frame_reader reader;
	int64_t heard_ms, ping_ms;
};

static int next_frame(struct frame *frame, struct link *link, struct listener *listener,
		      struct err *err)
{
	int found;
	while ((found = frame_reader_next(frame, &listener->reader, err)) == 0) {
		if (clock_now_ms() >= listener->ping_ms) {
			retire_idle_channels(link);
			ping(link);
			listener->ping_ms = clock_now_ms() + PING_INTERVAL_MS;
		}
		int64_t limit_ms = listener->heard_ms + SILENCE_LIMIT_MS;
		if (fd_wait(link->transport.fd, POLLIN,
			    limit_ms < listener->ping_ms ? limit_ms : listener->ping_ms) != 0) {
			if (frame_reader_fill(&listener->reader, link->transport.fd) <= 0)
				return transport_failure(&link->transport, err);
			listener->heard_ms = clock_now_ms();
		} else if (clock_now_ms() >= limit_ms) {
			return err_set(err, ERR_LINK, "the host has not answered for %d s",
				       (int)(SILENCE_LIMIT_MS / SECOND_MS));
		}
	}
	return found < 0 ? -1 : 0;
}

static void advance(struct link *link, enum link_state state, const struct err *failure)
{
	if (link->state < LINK_DOWN && failure) {
		link->failure = *failure;
		while (link->channel_count > 0)
			remove_channel(link, 0, failure);
		if (link->write_fd >= 0)
			shutdown(link->write_fd, SHUT_RDWR);
	}
	if (link->state < state)
		link->state = state;
	pthread_cond_broadcast(&link->changed);
}

static void enter(struct link *link, enum link_state state, const struct err *failure)
{
	LOCK_SCOPE(&link->lock);
	advance(link, state, failure);
}

static void set_write_fd(struct link *link, int fd)
{
	LOCK_SCOPE(&link->write_lock);
	pthread_mutex_lock(&link->lock);
	link->write_fd = fd;
	pthread_mutex_unlock(&link->lock);
}

static void read_until_down(struct link *link, struct err *err)
{
	struct listener listener = { .heard_ms = clock_now_ms(),
				     .ping_ms = clock_now_ms() + PING_INTERVAL_MS };
	struct frame frame = { 0 };
	if (!link_is_down(link) && next_frame(&frame, link, &listener, err) == 0 &&
	    hello_check(&frame, "the worker", err) == 0) {
		enter(link, LINK_UP, NULL);
		while (next_frame(&frame, link, &listener, err) == 0 &&
		       route_frame(link, &frame, err) == 0)
			;
	}
	frame_reader_clear(&listener.reader);
}

static void *run(void *argument)
{
	AUTO_LINK struct link *link = argument;
	struct err err = { 0 };
	if (link->backend->open(&link->transport, link->route, &err) == 0) {
		set_write_fd(link, link->transport.fd);
		read_until_down(link, &err);
		enter(link, LINK_DOWN, &err);
		set_write_fd(link, -1);
		transport_close(&link->transport);
	}
	link->backend->route_free(link->route);
	enter(link, LINK_REAPED, &err);
	return NULL;
}

struct link *link_new(const struct backend *backend, struct route *route, struct err *err)
{
	struct link *link = xcalloc(1, sizeof(*link));
	link->references = 2;
	link->backend = backend;
	link->route = route;
	link->write_fd = -1;
	link->used_ms = clock_now_ms();
	pthread_mutex_init(&link->write_lock, NULL);
	pthread_mutex_init(&link->lock, NULL);
	cond_init(&link->changed);
	if (thread_start(run, link, err) == 0)
		return link;
	backend->route_free(route);
	free(link);
	return NULL;
}

int link_wait(struct strv *notices, struct link *link, int64_t deadline_ms, struct err *err)
{
	LOCK_SCOPE(&link->lock);
	while (link->state == LINK_OPENING)
		if (!cond_wait_until(&link->changed, &link->lock, deadline_ms))
			return 0;
	if (link->state != LINK_UP) {
		*err = link->failure;
		return -1;
	}
	link->used_ms = clock_now_ms();
	strv_extend(notices, &link->transport.notices);
	strv_clear(&link->transport.notices);
	return 1;
}

bool link_is_down(struct link *link)
{
	LOCK_SCOPE(&link->lock);
	return link->state >= LINK_DOWN;
}

bool link_close_if_idle(struct link *link, int64_t since_ms)
{
	struct err why;
	LOCK_SCOPE(&link->lock);
	if (link->state != LINK_UP || link->used_ms >= since_ms)
		return false;
	err_set(&why, ERR_LINK, "the link was idle");
	advance(link, LINK_DOWN, &why);
	return true;
}

void link_close(struct link *link)
{
	struct err why;
	err_set(&why, ERR_LINK, "the broker is shutting down");
	int64_t deadline_ms = clock_now_ms() + CLOSE_WAIT_MS;
	LOCK_SCOPE(&link->lock);
	advance(link, LINK_DOWN, &why);
	while (link->state != LINK_REAPED &&
	       cond_wait_until(&link->changed, &link->lock, deadline_ms))
		;
}
