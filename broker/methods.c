#include "broker/methods.h"

#include "base/text.h"
#include "broker/admin/admin.h"
#include "broker/bridge/bridge.h"
#include "broker/bridge/confinement.h"
#include "broker/params.h"
#include "broker/tools/tools.h"

#define COMMON_PARAMS "agent session progress"
#define PATH_PARAMS "path pathBase64 "
#define SUGGESTION_DISTANCE 3
#define MAX_TRIES 4

enum method_kind { ADMIN, TOOL, WRITING_TOOL };

static const struct method {
	const char *name;
	int (*run)(struct call *call, struct err *err);
	enum method_kind kind;
	const char *params;
} methods[] = {
	{ "exec", tool_exec, TOOL,
	  "command argv workdir env stdin encoding timeoutSeconds attach" },
	{ "read", tool_read, TOOL, PATH_PARAMS "offset cursor limit encoding optional attach" },
	{ "ls", tool_ls, TOOL, PATH_PARAMS "limit" },
	{ "write", tool_write, WRITING_TOOL, PATH_PARAMS "content encoding attach" },
	{ "edit", tool_edit, WRITING_TOOL, PATH_PARAMS "edits oldText newText" },
	{ "apply_patch", tool_apply_patch, WRITING_TOOL, "input" },
	{ "conflicts", admin_conflicts, ADMIN, "show drop attach" },
	{ "list", admin_list, ADMIN, "" },
	{ "explain", admin_explain, ADMIN, "path pathBase64" },
	{ "recreate", admin_recreate, ADMIN, "all dryRun names discard" },
	{ "sync", admin_sync, ADMIN, "dryRun list undo release" },
	{ "doctor", admin_doctor, ADMIN, "" },
	{ "stop", admin_stop, ADMIN, "" },
};

const struct method *method_find(const char *name, struct err *err)
{
	for (size_t i = 0; i < ARRAY_LEN(methods); i++)
		if (text_equal(methods[i].name, name))
			return &methods[i];
	const struct method *nearest = methods;
	for (size_t i = 1; i < ARRAY_LEN(methods); i++)
		if (text_distance(methods[i].name, name) < text_distance(nearest->name, name))
			nearest = &methods[i];
	err_set(err, ERR_INVALID, "there is no method `%.100s`", name);
	if (text_distance(nearest->name, name) <= SUGGESTION_DISTANCE)
		err_hint(err, "Did you mean `%s`?", nearest->name);
	else
		err_hint(err, "The API reference lists the methods.");
	return NULL;
}

static int check_params(const struct method *method, struct call *call, struct err *err)
{
	AUTO_FREE char *known =
		xasprintf("%s%s" COMMON_PARAMS, method->params, *method->params ? " " : "");
	if (param_check_names(call->params, method->name, known, err) < 0 ||
	    param_string(&call->agent, call->params, "agent", err) < 0 ||
	    param_string(&call->session, call->params, "session", err) < 0)
		return -1;
	return 0;
}

static int check_tool(const struct method *method, struct call *call, struct err *err)
{
	if (call_resolve(call, err) < 0 || settings_check_call(call->settings, err) < 0 ||
	    settings_check_workspace(call->settings, err) < 0)
		return -1;
	const struct settings *settings = call->settings;
	if (method->kind != WRITING_TOOL || !settings->sandboxed || settings->access != ACCESS_RO)
		return 0;
	err_set(err, ERR_DENIED, "%s is refused because workspaceAccess is ro", method->name);
	err_hint(err, "Set %s to rw, or to none for a private workspace.",
		 settings_origin(settings, "workspaceAccess")->key);
	return settings_blame(settings, "workspaceAccess", err);
}

int method_run(const struct method *method, struct call *call, struct err *err)
{
	if (check_params(method, call, err) < 0 ||
	    (method->kind != ADMIN && check_tool(method, call, err) < 0))
		return -1;
	call->method = method->name;
	int status = method->run(call, err);
	for (int tries = 1; status < 0 && tries < MAX_TRIES && bridge_recover(call, err); tries++)
		status = method->run(call, err);
	if (status < 0)
		confinement_blame(call, err);
	bridge_finish(call);
	return status;
}
