/*
 * The receiving end of sync/transfer.h. Changes are staged outside the tree in batches and flushed
 * together; the receiver then decides on each, and sync/apply.h carries it out. Nothing that the
 * sender says is trusted.
 */
#pragma once

#include "sync/transfer.h"

#define DELIVERY_BATCH 2048
#define DELIVERY_FSYNC_MAX 4

enum arrival_state {
	ARRIVAL_READY,
	ARRIVAL_NAMED,	/* a file without its content */
	ARRIVAL_RESEND, /* the twin or the delta did not give the right content */
	ARRIVAL_BROKEN, /* could not be staged; see `failure` */
};

struct arrival {
	char *path, *target;
	struct version base, now;
	uint64_t size;
	mode_t mode;
	enum arrival_state state;
	int failure;
	char staged[12]; /* its name in the staging folder */
	bool is_kept;	 /* for the receiver: what it replaces has been put aside */
};

struct delivery {
	struct replica *replica;
	/*
	 * The staging folder: made on demand in home_fd, or in the tree if that is another device.
	 */
	int home_fd, holder_fd, staging_fd;
	char *staging_name;
	struct arrival *arrivals;
	size_t count, staged_files;
	/* What may still be taken. */
	uint64_t files_left, bytes_left;
	/* Folders that were changed; past DELIVERY_FSYNC_MAX the whole file system is flushed. */
	struct strv changed_folders;
	void *decompressor;
};

/* `name` tells this receiver's staging folder from others'. Both fds are borrowed. */
void delivery_init(struct delivery *delivery, struct replica *replica, int home_fd,
		   const char *name);
/* A staging folder in the tree is removed. */
void delivery_clear(struct delivery *delivery);

/* Removes the staging folder that a killed receiver may have left in the tree. */
void delivery_sweep(int root_fd, const char *name);

/* Takes a MSG_SYNC_CHANGE and its content. Fails only if the stream or the sender is at fault. */
int delivery_receive(struct delivery *delivery, struct stream *stream, struct message *message,
		     struct err *err);
/* Makes what is staged durable. If it cannot, the arrivals become ARRIVAL_BROKEN. */
void delivery_flush(struct delivery *delivery);
/* Makes what was applied durable, and starts the next batch. */
int delivery_end_batch(struct delivery *delivery, struct err *err);

#define AUTO_DELIVERY __attribute__((cleanup(delivery_clear)))
