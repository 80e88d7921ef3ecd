#include "config/flags.h"

#include "base/bind_spec.h"
#include "config/keys.h"
#include "config/settings.h"

static int refuse_with_file(const char *flag, const char *name, const char *config_path,
			    struct err *err)
{
	err_set(err, ERR_CONFIG, "%s works only without a config file, and %s is in use", flag,
		config_path);
	err_hint(err, "Set " SANDBOX_KEY ".isolation.%s in that file instead.", name);
	return err_key(err, SANDBOX_KEY ".isolation.%s", name);
}

static int check_network(const char *mode, struct err *err)
{
	const struct key *key = key_find(key_find(sandbox_keys, "isolation")->children, "network");
	if (key_choice(key, mode) >= 0)
		return 0;
	err_set(err, ERR_INVALID, "--network has no mode '%.80s'", mode);
	return err_hint(err, "Use none, allowlist or open.");
}

int flags_check(const struct caller *caller, const char *config_path, struct err *err)
{
	if (config_path && caller->network)
		return refuse_with_file("--network", "network", config_path, err);
	if (config_path && caller->binds.count > 0)
		return refuse_with_file("--bind", "binds", config_path, err);
	if (caller->binds.count > MAX_BINDS) {
		err_set(err, ERR_LIMIT, "--bind is given more than %d times", MAX_BINDS);
		return err_hint(err, "Bind a folder that holds several of them.");
	}
	for (size_t i = 0; i < caller->binds.count; i++) {
		AUTO_BIND_SPEC struct bind_spec spec = { 0 };
		if (bind_spec_parse(&spec, caller->binds.items[i], err) < 0)
			return -1;
	}
	return caller->network ? check_network(caller->network, err) : 0;
}

static void add_text(struct document *document, struct members *members, const char *key,
		     const char *text)
{
	struct node *node = node_new(document, NODE_STRING, NULL, 0);
	node_set_text(document, node, span_of(text));
	members_add(members, key, 0, node);
}

static const struct node *node_of(struct document *document, enum node_kind kind,
				  struct members *members)
{
	struct node *node = node_new(document, kind, NULL, 0);
	node_set_members(document, node, members);
	return node;
}

static const struct node *isolation_block(struct document *document, const struct caller *caller)
{
	AUTO_MEMBERS struct members binds = { 0 };
	AUTO_MEMBERS struct members isolation = { 0 };
	for (size_t i = 0; i < caller->binds.count; i++)
		add_text(document, &binds, NULL, caller->binds.items[i]);
	if (binds.count > 0)
		members_add(&isolation, "binds", 0, node_of(document, NODE_ARRAY, &binds));
	if (caller->network)
		add_text(document, &isolation, "network", caller->network);
	return node_of(document, NODE_OBJECT, &isolation);
}

const struct node *flags_block(struct document *document, const struct caller *caller,
			       bool has_file)
{
	AUTO_MEMBERS struct members ssh = { 0 };
	AUTO_MEMBERS struct members sandbox = { 0 };
	members_add(&sandbox, "isolation", 0, isolation_block(document, caller));
	if (caller->target) {
		add_text(document, &ssh, "target", caller->target);
		members_add(&sandbox, "ssh", 0, node_of(document, NODE_OBJECT, &ssh));
		add_text(document, &sandbox, "backend", "ssh");
	}
	if (caller->target && !has_file)
		add_text(document, &sandbox, "workspaceMode", "mirror");
	return node_of(document, NODE_OBJECT, &sandbox);
}
