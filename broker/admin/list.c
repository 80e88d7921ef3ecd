#include "base/text.h"
#include "broker/admin/admin.h"
#include "broker/bridge/steward.h"

/* Questions in flight at once: few round trips, without a thread on the host for every sandbox. */
#define BATCH 64

json_t *admin_describe(const struct record *record)
{
	const char *target = *record->host ? record->host : NULL;
	const struct {
		const char *key, *text;
	} fields[] = {
		{ "name", record->name },
		{ "containerName", record->name },
		{ "runtimeLabel", record->name },
		{ "backendId", record->backend },
		{ "sessionKey", record->scope_key },
		{ "image", target ? target : record->backend },
		{ "configLabelKind", "Target" },
		{ "owner", record->owner },
		{ "scope", record->scope },
		{ "agentId", record->agent_id },
		{ "session", text_equal(record->scope, "session") ? record->session_key : NULL },
		{ "target", target },
		{ "workspace", record->workspace },
		{ "workspaceAccess", record->access },
		{ "workspaceMode", record->workspace_mode },
		{ "remoteRoot", record->remote_root },
	};
	json_t *entry = json_pack("{s:I,s:I}", "createdAtMs", (json_int_t)record->created_ms,
				  "lastUsedAtMs", (json_int_t)record->last_used_ms);
	for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
		if (fields[i].text)
			json_set_name(entry, fields[i].key, span_of(fields[i].text));
		else
			json_object_set_new(entry, fields[i].key, json_null());
	}
	return entry;
}

static bool target_unchanged(struct call *call, const struct record *record)
{
	struct err ignored;
	AUTO_SETTINGS struct settings *settings =
		settings_resolve(call->config, call->caller, record->agent_id, NULL, &ignored);
	const struct backend *backend = settings ? backend_find(settings->backend, &ignored) : NULL;
	AUTO_FREE char *host = backend ? backend->host(settings, &ignored) : NULL;
	return host && text_equal(backend->name, record->backend) && text_equal(host, record->host);
}

/* NULL if the host cannot be reached. Each route is tried once, and reported once. */
static struct stream *ask(struct call *call, const struct record *record, struct strv *failed)
{
	struct err err;
	if (strv_has(failed, record->route))
		return NULL;
	AUTO_LINK struct link *link = steward_link(call, record, &err);
	if (link)
		return steward_ask(link, OP_INSPECT, record);
	strv_add(failed, record->route);
	call_notice(call, "cannot look at the sandboxes on %s: %s", record->host, err.msg);
	return NULL;
}

/* `answer` is NULL where nothing is known. */
static void add_usage(json_t *entry, struct wire *answer)
{
	static const char *const keys[] = { "processes", "memoryBytes", "diskBytes" };
	for (size_t i = 0; i < ARRAY_LEN(keys); i++)
		json_object_set_new(
			entry, keys[i],
			answer ? json_integer((json_int_t)(wire_u64(answer) & INT64_MAX)) :
				 json_null());
	json_object_set_new(entry, "diskPartial", json_boolean(answer && wire_u8(answer)));
}

static json_t *describe_with_answer(struct call *call, const struct record *record,
				    struct stream *stream)
{
	struct message answer;
	struct err err;
	bool exists = false;
	const char *state = "unknown";
	if (stream && stream_expect(&answer, stream, MSG_DONE, &err) == 0) {
		exists = wire_u8(&answer.wire);
		state = !exists ? "vanished" : wire_u8(&answer.wire) ? "awake" : "asleep";
	} else if (stream) {
		call_notice(call, "cannot look at %s: %s", record->name, err.msg);
	}
	json_t *entry = admin_describe(record);
	json_object_set_new(entry, "running", json_boolean(exists));
	json_object_set_new(entry, "state", json_string(state));
	add_usage(entry, exists ? &answer.wire : NULL);
	json_object_set_new(entry, "imageMatch", json_boolean(target_unchanged(call, record)));
	return entry;
}

int admin_list(struct call *call, struct err *err)
{
	AUTO_RECORDS struct records records = { 0 };
	AUTO_STRV struct strv failed_routes = { 0 };
	if (call_load_config(call, err) < 0 ||
	    registry_list(&records, call->broker->registry, err) < 0)
		return -1;
	json_t *containers = json_array();
	call_set(call, "containers", containers);
	call_set(call, "browsers", json_array());

	for (size_t first = 0; first < records.count; first += BATCH) {
		const struct record *batch = records.items + first;
		size_t count = records.count - first < BATCH ? records.count - first : BATCH;
		struct stream *streams[BATCH];
		for (size_t i = 0; i < count; i++)
			streams[i] =
				batch[i].sandboxed ? ask(call, &batch[i], &failed_routes) : NULL;
		for (size_t i = 0; i < count; i++) {
			if (batch[i].sandboxed)
				json_array_append_new(
					containers,
					describe_with_answer(call, &batch[i], streams[i]));
			stream_close(streams[i]);
		}
	}
	return call_check_cancelled(call, err);
}
