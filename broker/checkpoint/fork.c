/* Giving another session a copy of a sandbox, made on its host. */
#include "backends/checkpoint_protocol.h"
#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"
#include "broker/bridge/gate.h"
#include "broker/bridge/passage.h"
#include "broker/bridge/steward.h"
#include "broker/checkpoint/capture.h"
#include "broker/mirror/mirror.h"
#include "broker/params.h"
#include "broker/scope.h"

static int find_source(struct record *source, struct call *call, struct err *err)
{
	AUTO_RECORD struct record wanted = { 0 };
	if (checkpoint_describe_sandbox(&wanted, call, err) < 0 ||
	    checkpoint_check_applies(&wanted, err) < 0)
		return -1;
	if (record_is_mirrored(&wanted)) {
		err_set(err, ERR_UNSUPPORTED,
			"a mirror cannot be forked: its copy would follow the same local folder");
		err_hint(err, "Use workspaceMode remote, or just start the other session.");
		return settings_blame(call->settings, "workspaceMode", err);
	}
	int found = registry_find(source, call->broker->registry, wanted.name, err);
	if (found != 0)
		return found < 0 ? -1 : scope_check_drift(source, &wanted, call->settings, err);
	err_set(err, ERR_NOT_FOUND, "session %s has no sandbox to fork", wanted.session_key);
	return err_hint(err, "Name the session to copy with --session; `sandbox list` shows them.");
}

static int check_fits(const struct record *copy, const struct record *source,
		      const struct settings *settings, struct err *err)
{
	if (text_equal(copy->name, source->name)) {
		err_set(err, ERR_INVALID, "session %s uses this very sandbox", copy->session_key);
		err_hint(err, "Name another session, with scope set to session.");
		return settings_blame(settings, "scope", err);
	}
	if (!copy->sandboxed) {
		err_set(err, ERR_INVALID, "session %s is not sandboxed", copy->session_key);
		err_hint(err, "Name a session that is.");
		return settings_blame(settings, "mode", err);
	}
	const struct {
		const char *key, *ours, *theirs;
	} shared[] = {
		{ "backend", source->backend, copy->backend },
		{ "ssh.target", source->host, copy->host },
		{ "owner", source->owner, copy->owner },
		{ "workspace", source->workspace, copy->workspace },
		{ "workspaceMode", source->workspace_mode, copy->workspace_mode },
		{ "workspaceAccess", source->access, copy->access },
	};
	for (size_t i = 0; i < ARRAY_LEN(shared); i++) {
		if (text_equal(shared[i].ours, shared[i].theirs))
			continue;
		err_set(err, ERR_INVALID, "session %s has %s %s, and this sandbox has %s",
			copy->session_key, shared[i].key, shared[i].theirs, shared[i].ours);
		return err_hint(err, "Fork to a session with the same settings, or use `sandbox "
				     "checkpoint` here and `sandbox restore ID` there.");
	}
	return 0;
}

static int copy_root(struct call *call, const struct record *source, const char *name,
		     struct err *err)
{
	AUTO_LINK struct link *link = steward_link(call, source, err);
	if (!link)
		return -1;
	struct message answer;
	AUTO_BUF struct buf request = { 0 };
	wire_put_str(&request, source->remote_root);
	wire_put_str(&request, source->owner);
	wire_put_str(&request, name);
	call_set_stream(call, link_open_steward(link));
	if (stream_send(call->stream, OP_FORK, buf_span(&request), err) < 0 ||
	    stream_expect(&answer, call->stream, MSG_DONE, err) < 0)
		return err_wrap(err, "cannot fork the sandbox");
	return 0;
}

static int make_copy(struct record *copy, struct call *call, const struct record *source,
		     struct err *err)
{
	struct registry *registry = call->broker->registry;
	AUTO_RECORD struct record existing = { 0 };
	AUTO_GATE struct gate *gate = gate_enter(call, copy->name, err);
	int found = gate ? registry_find(&existing, registry, copy->name, err) : -1;
	if (found > 0) {
		err_set(err, ERR_EXISTS, "session %s has a sandbox already", copy->session_key);
		return err_hint(err, "Name another, or run `sandbox recreate --session %s` first.",
				copy->session_key);
	}
	if (found < 0 || mirror_forget(call->broker, copy->name, err) < 0 ||
	    copy_root(call, source, copy->name, err) < 0)
		return -1;
	AUTO_FREE char *base = path_parent(source->remote_root);
	copy->remote_root = path_join(base, copy->name);
	copy->created_ms = copy->last_used_ms = clock_wall_ms();
	return registry_put(registry, copy, err);
}

int checkpoint_fork_method(struct call *call, struct err *err)
{
	AUTO_RECORD struct record source = { 0 }, copy = { 0 };
	const char *session = NULL;
	if (param_required(param_string(&session, call->params, "to", err), "to", err) < 0)
		return -1;
	if (!*session)
		return param_wrong("to", "a session key", err);
	if (find_source(&source, call, err) < 0)
		return -1;
	/* A full key names its own agent. */
	const char *agent = text_starts_with(session, "agent:") ? NULL : call->settings->agent_id;
	AUTO_SETTINGS struct settings *settings =
		settings_resolve(call->config, call->caller, agent, session, err);
	if (!settings || settings_check_call(settings, err) < 0 ||
	    scope_describe(&copy, settings, call->broker->registry, err) < 0 ||
	    check_fits(&copy, &source, settings, err) < 0)
		return -1;
	copy.route = settings_ssh_to_json(settings);
	if (make_copy(&copy, call, &source, err) < 0)
		return -1;
	call_set(call, "from", json_string(source.name));
	call_set(call, "name", json_string(copy.name));
	call_set(call, "session", json_text_or_null(copy.session_key));
	return 0;
}
