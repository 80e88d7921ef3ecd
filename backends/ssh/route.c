#include "backends/ssh/route.h"

#include "backends/ssh/known_hosts.h"
#include "backends/ssh/login.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/thread.h"
#include "sync/digest.h"

#include <fcntl.h>
#include <sys/stat.h>

#define SYSTEM_KNOWN_HOSTS "/etc/ssh/ssh_known_hosts"
#define TRUST_CACHE_SLOTS 64

static const char *const default_key_names[] = { "id_ed25519", "id_ecdsa", "id_rsa" };

static char *config_key_of(const struct settings *settings, const char *name)
{
	return xstrdup(settings_origin(settings, name)->key);
}

int ssh_route_target(struct target *target, const struct settings *settings, struct err *err)
{
	if (!settings->ssh.target) {
		err_set(err, ERR_CONFIG, "the ssh backend has no target");
		err_hint(err, "Set ssh.target to [user@]host[:port], or pass --target.");
	} else if (target_parse(target, settings->ssh.target, err) == 0) {
		return 0;
	}
	return settings_blame(settings, "ssh.target", err);
}

static int resolve_materials(struct route *route, const struct settings *settings,
			     const struct caller *caller, struct err *err)
{
	const struct ssh_settings *ssh = &settings->ssh;
	const struct {
		const char *data_name, *file_name;
		const struct secret_source *data;
		const char *file;
	} parts[IDENTITY_PART_COUNT] = {
		[IDENTITY_KEY] = { "ssh.identityData", "ssh.identityFile", &ssh->identity_data,
				   ssh->identity_file },
		[IDENTITY_CERTIFICATE] = { "ssh.certificateData", "ssh.certificateFile",
					   &ssh->certificate_data, ssh->certificate_file },
		[IDENTITY_KNOWN_HOSTS] = { "ssh.knownHostsData", "ssh.knownHostsFile",
					   &ssh->known_hosts_data, ssh->known_hosts_file },
	};
	for (size_t i = 0; i < IDENTITY_PART_COUNT; i++) {
		struct material *material = &route->materials[i];
		if (secret_resolve(&material->data, parts[i].data, caller, err) < 0)
			return settings_blame(settings, parts[i].data_name, err);
		if (material->data.data)
			identity_normalize(&material->data);
		else
			material->file = xstrdup(parts[i].file);
		material->config_key = config_key_of(
			settings, material->data.data ? parts[i].data_name : parts[i].file_name);
	}
	return 0;
}

/* Fills in what the config leaves to the caller's ~/.ssh and agent. */
static void add_defaults(struct route *route, const struct caller *caller)
{
	AUTO_FREE char *home = caller_home(caller);
	const struct material *key = &route->materials[IDENTITY_KEY];
	if (!key->data.data && !key->file) {
		const char *agent = caller_getenv(caller, "SSH_AUTH_SOCK");
		route->agent_socket = agent ? path_join(caller->cwd, agent) : NULL;
		for (size_t i = 0; home && i < ARRAY_LEN(default_key_names); i++)
			strv_addf(&route->default_keys, "%s/.ssh/%s", home, default_key_names[i]);
	}
	const struct material *known = &route->materials[IDENTITY_KNOWN_HOSTS];
	if (known->file)
		strv_add(&route->known_hosts_files, known->file);
	else if (!known->data.data && home)
		strv_addf(&route->known_hosts_files, "%s/.ssh/known_hosts", home);
	strv_add(&route->known_hosts_files, SYSTEM_KNOWN_HOSTS);
}

/* Never blocks on a FIFO or device, which read as empty. Sets errno. */
static int read_material(struct secret *content, const char *path)
{
	struct stat status;
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &status) < 0)
		return -1;
	if (S_ISDIR(status.st_mode) || (size_t)status.st_size > LOGIN_MAX_FILE_BYTES) {
		errno = S_ISDIR(status.st_mode) ? EISDIR : EFBIG;
		return -1;
	}
	content->data = xcalloc((size_t)status.st_size + 1, 1);
	ssize_t got = fd_read_full(fd, content->data, (size_t)status.st_size);
	content->len = got < 0 ? 0 : (size_t)got;
	return got < 0 ? -1 : 0;
}

static void add_field(struct digester *digester, struct span field)
{
	digester_add(digester, &field.len, sizeof(field.len));
	digester_add(digester, field.data, field.len);
}

/* A file that cannot be read counts as empty. Sets errno. */
static int add_file(struct digester *digester, const char *path)
{
	AUTO_SECRET struct secret content = { 0 };
	int result = read_material(&content, path);
	add_field(digester, secret_span(&content));
	return result;
}

static int fail_to_read(const struct material *material, struct err *err)
{
	err_sys(err, "cannot read %s", material->file);
	err->kind = ERR_CONFIG;
	err_hint(err, "Name a readable file of at most %zu MiB in %s.", LOGIN_MAX_FILE_BYTES / MIB,
		 material->config_key);
	return err_key(err, "%s", material->config_key);
}

static int add_material(struct digester *digester, const struct material *material, struct err *err)
{
	if (!material->file)
		add_field(digester, secret_span(&material->data));
	else if (add_file(digester, material->file) < 0)
		return fail_to_read(material, err);
	return 0;
}

static int add_credentials(struct digester *digester, const struct route *route, struct err *err)
{
	const struct material *key = &route->materials[IDENTITY_KEY];
	const struct material *certificate = &route->materials[IDENTITY_CERTIFICATE];
	if (add_material(digester, key, err) < 0)
		return -1;
	if (key->file && !certificate->file && !certificate->data.data) {
		AUTO_FREE char *beside = xasprintf("%s" CERTIFICATE_SUFFIX, key->file);
		add_file(digester, beside);
	} else if (add_material(digester, certificate, err) < 0) {
		return -1;
	}
	for (size_t i = 0; i < route->default_keys.count; i++) {
		const char *path = route->default_keys.items[i];
		AUTO_FREE char *beside = xasprintf("%s" CERTIFICATE_SUFFIX, path);
		add_file(digester, path);
		add_file(digester, beside);
	}
	/* An agent is known by its socket; asking it for its keys could take a round trip. */
	struct stat agent;
	if (route->agent_socket && stat(route->agent_socket, &agent) == 0) {
		digester_add(digester, &agent.st_dev, sizeof(agent.st_dev));
		digester_add(digester, &agent.st_ino, sizeof(agent.st_ino));
		digester_add(digester, &agent.st_mtim, sizeof(agent.st_mtim));
	}
	return 0;
}

static void add_key_set(struct digester *digester, const struct strv *keys)
{
	AUTO_STRV struct strv sorted = { 0 };
	strv_extend(&sorted, keys);
	strv_sort(&sorted);
	for (size_t i = 0; i < sorted.count; i++)
		if (i == 0 || strcmp(sorted.items[i - 1], sorted.items[i]) != 0)
			add_field(digester, span_of(sorted.items[i]));
	add_field(digester, span_of(""));
}

/* Only this host's lines count, so that learning another host's key opens no new connection. */
static struct digest digest_trust(struct span known_hosts_text, const struct target *target)
{
	struct known_hosts known = { 0 };
	known_hosts_add(&known, known_hosts_text, target);
	struct digester digester;
	digester_init(&digester);
	add_key_set(&digester, known_hosts_keys(&known));
	add_key_set(&digester, &known.revoked);
	known_hosts_clear(&known);
	return digester_finish(&digester);
}

/* Hashed lines cost an HMAC each, which is too much for every tool call. */
static struct digest digest_trust_cached(struct span text, const struct target *target)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	static struct {
		struct digest input, trust;
	} cache[TRUST_CACHE_SLOTS];

	AUTO_FREE char *name = known_hosts_name(target);
	struct digester digester;
	digester_init(&digester);
	add_field(&digester, span_of(name));
	add_field(&digester, text);
	struct digest input = digester_finish(&digester);
	size_t slot = input.bytes[0] % TRUST_CACHE_SLOTS;
	{
		LOCK_SCOPE(&mutex);
		if (digest_equal(&cache[slot].input, &input))
			return cache[slot].trust;
	}
	struct digest trust = digest_trust(text, target);
	LOCK_SCOPE(&mutex);
	cache[slot].input = input;
	cache[slot].trust = trust;
	return trust;
}

static int add_trust(struct digester *digester, const struct route *route, struct err *err)
{
	const struct material *configured = &route->materials[IDENTITY_KNOWN_HOSTS];
	AUTO_BUF struct buf text = { 0 };
	buf_printf(&text, "%s\n", secret_span(&configured->data).data);
	for (size_t i = 0; i < route->known_hosts_files.count; i++) {
		AUTO_SECRET struct secret content = { 0 };
		/* A file that is missing trusts nobody; the login then shows the key to add. */
		if (read_material(&content, route->known_hosts_files.items[i]) < 0 &&
		    errno != ENOENT && i == 0 && configured->file)
			return fail_to_read(configured, err);
		buf_add(&text, secret_span(&content).data, content.len);
		buf_add_char(&text, '\n');
	}
	struct digest trust = digest_trust_cached(buf_span(&text), &route->target);
	digester_add(digester, &trust, sizeof(trust));
	digester_add(digester, &route->strict, sizeof(route->strict));
	return 0;
}

static int append_key(struct buf *key, const struct route *route, struct err *err)
{
	AUTO_FREE char *target = target_format(&route->target);
	struct digester digester;
	digester_init(&digester);
	add_field(&digester, span_of(target));
	if (add_trust(&digester, route, err) < 0 || add_credentials(&digester, route, err) < 0)
		return -1;
	struct digest digest = digester_finish(&digester);
	explicit_bzero(&digester, sizeof(digester));
	buf_add(key, digest.bytes, DIGEST_BYTES);
	return 0;
}

static int route_fill(struct route *route, const struct settings *settings,
		      const struct caller *caller, struct err *err)
{
	route->strict = settings->ssh.strict_host_key_checking;
	route->target_config_key = config_key_of(settings, "ssh.target");
	if (ssh_route_target(&route->target, settings, err) < 0 ||
	    resolve_materials(route, settings, caller, err) < 0)
		return -1;
	add_defaults(route, caller);
	return 0;
}

struct route *ssh_route_new(struct buf *key, const struct settings *settings,
			    const struct caller *caller, const char *state_dir, struct err *err)
{
	struct route *route = xcalloc(1, sizeof(*route));
	route->state_dir = xstrdup(state_dir);
	if (route_fill(route, settings, caller, err) == 0 && append_key(key, route, err) == 0)
		return route;
	ssh_route_free(route);
	return NULL;
}

void ssh_route_free(struct route *route)
{
	if (!route)
		return;
	for (size_t i = 0; i < IDENTITY_PART_COUNT; i++) {
		secret_clear(&route->materials[i].data);
		free(route->materials[i].file);
		free(route->materials[i].config_key);
	}
	strv_clear(&route->known_hosts_files);
	free(route->agent_socket);
	strv_clear(&route->default_keys);
	free(route->target_config_key);
	free(route->state_dir);
	free(route);
}
