/*
 * For a lock that is held while talking to the daemon. A dead daemon's calls are kept for a while,
 * in case it is only cut off, and one that holds such a lock would stall its successor as long.
 */
#pragma once

#include "base/stream.h"

#include <pthread.h>

/* Starts zeroed. */
struct talker {
	struct stream *stream;
};

/* Says who talks under the lock: a stream, and NULL before the lock is let go. */
void talker_set(struct talker *talker, struct stream *stream);
/* Takes the lock, aborting any talker from an older channel that is slow to let go. Returns it. */
pthread_mutex_t *talker_lock(struct talker *talker, pthread_mutex_t *lock, struct stream *stream);

static inline void talker_unlock(pthread_mutex_t *const *lock)
{
	pthread_mutex_unlock(*lock);
}

#define TALKER_LOCK_SCOPE(talker, lock, stream) \
	__attribute__((cleanup(talker_unlock), unused)) pthread_mutex_t *const talker_held = \
		talker_lock(talker, lock, stream)
