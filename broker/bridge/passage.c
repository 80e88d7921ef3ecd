#include "broker/bridge/passage.h"

#include "base/text.h"
#include "broker/bridge/gate.h"

bool record_is_mirrored(const struct record *record)
{
	return text_equal(record->workspace_mode, workspace_mode_name(WORKSPACE_MIRROR));
}

static struct stream *open_stream(const struct passage *passage, bool with_turn)
{
	const struct record *record = &passage->record;
	bool read_only = text_equal(record->access, workspace_access_name(ACCESS_RO));
	bool writable = text_equal(record->access, workspace_access_name(ACCESS_RW));
	bool has_copy = read_only || writable;
	struct cell_settings settings = {
		.workspace_dir = record->workspace_dir,
		.agent_dir = record->agent_dir,
		.gateway_workspace = has_copy ? passage->workspace : "",
		.gateway_workspace_real = has_copy ? passage->workspace_real : "",
		.read_only = read_only,
		.mirrored = with_turn,
		.protected_paths = passage->protected_paths,
		.git_key = record_is_mirrored(record) ? "sync.protect" : passage->git_key,
		.jail = buf_span(&passage->jail),
		.env = passage->env,
		.setup_command = passage->setup_command,
	};
	AUTO_BUF struct buf payload = { 0 };
	cell_settings_put(&payload, &settings);

	struct err seen_later;
	struct stream *stream =
		link_open_cell(passage->link, record->remote_root, record->owner, passage->idle_ms);
	if (payload.len > FRAME_MAX_PAYLOAD) {
		err_set(&seen_later, ERR_LIMIT,
			"the sandbox's variables, binds and protected paths are over %zu MiB in "
			"all",
			FRAME_MAX_PAYLOAD / MIB);
		err_hint(&seen_later,
			 "Shorten isolation.env or docker.env; put long values in files.");
		stream_fail(stream, &seen_later);
	}
	stream_send(stream, MSG_SETTINGS, buf_span(&payload), &seen_later);
	return stream;
}

struct stream *passage_open(const struct passage *passage)
{
	return open_stream(passage, record_is_mirrored(&passage->record) || passage->visit);
}

struct stream *passage_open_without_turn(const struct passage *passage)
{
	return open_stream(passage, false);
}

void passage_clear(struct passage *passage)
{
	gate_leave(passage->occupancy);
	link_unref(passage->link);
	record_clear(&passage->record);
	strv_clear(&passage->protected_paths);
	buf_clear(&passage->jail);
	*passage = (struct passage){ 0 };
}
