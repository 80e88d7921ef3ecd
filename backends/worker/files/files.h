/*
 * The file operations of a cell. Each decodes its request and holds the conversation that
 * backends/protocol.h describes, up to MSG_DONE. After -1 the caller sends the error.
 */
#pragma once

#include "backends/worker/files/view.h"
#include "base/stream.h"

int files_read(const struct view *view, struct stream *stream, struct wire *request,
	       struct err *err);
int files_list(const struct view *view, struct stream *stream, struct wire *request,
	       struct err *err);
int files_load(const struct view *view, struct stream *stream, struct wire *request,
	       struct err *err);
int files_commit(const struct view *view, struct stream *stream, struct wire *request,
		 struct err *err);
