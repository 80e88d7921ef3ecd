#include "backends/worker/service.h"

#include "backends/protocol.h"
#include "base/fd.h"
#include "base/mux.h"
#include "base/thread.h"

struct connection {
	int fd;
	service_handler *handler;
	pthread_mutex_t write_lock, lock;
	pthread_cond_t changed;
	bool finished;
};

struct job {
	service_handler *handler;
	struct stream *stream;
};

static void transmit(void *context, struct span frames)
{
	struct connection *connection = context;
	LOCK_SCOPE(&connection->write_lock);
	fd_write_all(connection->fd, frames.data, frames.len);
}

static void *run_job(void *argument)
{
	AUTO_FREE struct job *job = argument;
	struct err err;
	if (job->handler(job->stream, &err) < 0)
		stream_send_error(job->stream, &err);
	stream_close(job->stream);
	return NULL;
}

static void accept_stream(void *context, struct stream *stream)
{
	const struct connection *connection = context;
	struct err err;
	struct job *job = xmalloc(sizeof(*job));
	*job = (struct job){ connection->handler, stream };
	if (thread_start(run_job, job, &err) == 0)
		return;
	free(job);
	stream_send_error(stream, &err);
	stream_close(stream);
}

static void mark_finished(void *context)
{
	struct connection *connection = context;
	LOCK_SCOPE(&connection->lock);
	connection->finished = true;
	pthread_cond_signal(&connection->changed);
}

static void read_frames(struct mux *mux, int fd)
{
	struct frame_reader reader = { 0 };
	struct frame frame;
	struct err err;
	int found;
	while ((found = frame_read(&frame, &reader, fd, &err)) > 0 &&
	       mux_input(mux, &frame, &err) == 0)
		;
	if (found == 0)
		err_set(&err, ERR_LINK, "the link has closed");
	frame_reader_clear(&reader);
	mux_release(mux, &err);
}

void service_run(int socket_fd, service_handler *handler)
{
	static const struct mux_ops ops = { transmit, accept_stream, mark_finished };
	struct connection connection = { .fd = socket_fd,
					 .handler = handler,
					 .write_lock = PTHREAD_MUTEX_INITIALIZER,
					 .lock = PTHREAD_MUTEX_INITIALIZER,
					 .changed = PTHREAD_COND_INITIALIZER };
	AUTO_BUF struct buf hello = { 0 };
	hello_put(&hello);
	transmit(&connection, buf_span(&hello));
	read_frames(mux_new(&ops, &connection, 0), socket_fd);

	LOCK_SCOPE(&connection.lock);
	while (!connection.finished)
		pthread_cond_wait(&connection.changed, &connection.lock);
}
