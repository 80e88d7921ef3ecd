#include "base/frame.h"
#include "broker/bridge/bridge.h"
#include "broker/params.h"
#include "broker/tools/tools.h"
#include "sync/digest.h"

static int relay_attached(uint64_t *bytes, struct stream *stream, struct call *call,
			  struct err *err)
{
	struct frame frame;
	int found;
	while ((found = frame_read(&frame, &call->input, call->data_fd, err)) > 0 &&
	       frame.type == MSG_DATA) {
		if (stream_send_data(stream, frame.payload, err) < 0)
			return -1;
		*bytes += frame.payload.len;
	}
	if (found == 0 || (found > 0 && frame.type != MSG_END))
		return err_set(err, ERR_CANCELLED, "the input broke off, so nothing was written");
	return found < 0 ? -1 : 0;
}

static int send_change(struct stream *stream, const char *path, struct err *err)
{
	AUTO_BUF struct buf change = { 0 };
	wire_put_str(&change, path);
	wire_put_u8(&change, CHANGE_WRITE);
	wire_put_u8(&change, GUARD_NONE);
	buf_add(&change, &(struct digest){ 0 }, DIGEST_BYTES);
	wire_put_u32(&change, 0);
	return stream_send(stream, MSG_CHANGE, buf_span(&change), err);
}

int tool_write(struct call *call, struct err *err)
{
	AUTO_FREE char *path = NULL;
	AUTO_BUF struct buf content = { 0 };
	enum encoding encoding = ENCODING_UTF8;
	bool attached = call->data_fd >= 0;
	if (param_required(param_path(&path, call->params, err), "path", err) < 0 ||
	    param_encoding(&encoding, call->params, err) < 0)
		return -1;
	if (!attached &&
	    param_required(param_content(&content, call->params, "content", encoding, err),
			   "content", err) < 0)
		return -1;

	uint64_t bytes = content.len;
	struct stream *stream = bridge_request(call, OP_COMMIT, NO_PAYLOAD, err);
	if (!stream || send_change(stream, path, err) < 0 ||
	    (attached ? relay_attached(&bytes, stream, call, err) :
			stream_send_data(stream, buf_span(&content), err)) < 0)
		return -1;

	/* From here on only the cell can tell whether a cancel came in time. */
	call->winds_up = true;

	/* The first MSG_END closes the content, the second the list of changes. */
	struct message done;
	if (stream_send(stream, MSG_END, NO_PAYLOAD, err) < 0 ||
	    stream_send(stream, MSG_END, NO_PAYLOAD, err) < 0 ||
	    stream_expect(&done, stream, MSG_DONE, err) < 0)
		return -1;
	call_set(call, "bytes", json_integer((json_int_t)bytes));
	call_set(call, "created", json_boolean(wire_u32(&done.wire) > 0));
	return wire_finish(&done.wire, "answer to a write", err);
}
