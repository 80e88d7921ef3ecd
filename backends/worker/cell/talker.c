#include "backends/worker/cell/talker.h"

#include "base/thread.h"

#include <time.h>

#define PATIENCE_SECONDS 1

/* Keeps a talker's stream open while it is looked at. */
static pthread_mutex_t talkers_lock = PTHREAD_MUTEX_INITIALIZER;

void talker_set(struct talker *talker, struct stream *stream)
{
	LOCK_SCOPE(&talkers_lock);
	talker->stream = stream;
}

pthread_mutex_t *talker_lock(struct talker *talker, pthread_mutex_t *lock, struct stream *stream)
{
	for (;;) {
		struct timespec until;
		clock_gettime(CLOCK_REALTIME, &until);
		until.tv_sec += PATIENCE_SECONDS;
		if (pthread_mutex_timedlock(lock, &until) == 0)
			return lock;
		LOCK_SCOPE(&talkers_lock);
		if (talker->stream && stream_peer(talker->stream) < stream_peer(stream))
			stream_abort(talker->stream);
	}
}
