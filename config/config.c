#include "config/config.h"

#include "base/fd.h"
#include "base/text.h"
#include "config/agents.h"
#include "config/keys.h"

#include <fcntl.h>
#include <sys/stat.h>

#define MAX_FILE_BYTES (2 * MIB)

struct config {
	char *path;
	struct document document;
	const struct node *root;
	struct roster roster;
};

/* Leaves *path NULL if there is no file. */
static int find_file(char **path, const struct caller *caller, struct err *err)
{
	static const char *const extensions[] = { "yaml", "yml", "json5", "json" };
	const char *named =
		caller->config_path ? caller->config_path : caller_getenv(caller, "SANDBOX_CONFIG");
	if (named) {
		*path = caller_path(caller, named, NULL, err);
		return *path ? 0 : -1;
	}
	AUTO_FREE char *home = caller_home(caller);
	for (size_t i = 0; home && i < ARRAY_LEN(extensions); i++) {
		*path = xasprintf("%s/.config/sandbox-broker/config.%s", home, extensions[i]);
		/* A file that is there but unreadable must not pass for "no config". */
		struct stat status;
		if (lstat(*path, &status) == 0 || (errno != ENOENT && errno != ENOTDIR))
			return 0;
		free(mem_take(path));
	}
	return 0;
}

static bool is_yaml(const char *path, const char *text)
{
	if (text_ends_with(path, ".yaml") || text_ends_with(path, ".yml"))
		return true;
	if (text_ends_with(path, ".json") || text_ends_with(path, ".json5"))
		return false;
	text += strspn(text, "\xef\xbb\xbf \t\r\n");
	return *text != '{' && *text != '/';
}

static int parse(struct config *config, struct span text, struct err *err)
{
	if (text_starts_with(text.data, "\xff\xfe") || text_starts_with(text.data, "\xfe\xff") ||
	    (text.len >= 2 && memchr(text.data, '\0', 2))) {
		err_set(err, ERR_CONFIG, "%s is UTF-16 or binary", config->path);
		return err_hint(err, "Save the file as UTF-8.");
	}
	config->root = (is_yaml(config->path, text.data) ? yaml_read : json5_read)(
		&config->document, text, config->path, err);
	return config->root ? keys_validate(&root_key, config->root, err) : -1;
}

static int cannot_read(const char *path, const char *cause, struct err *err)
{
	err_set(err, ERR_CONFIG, "cannot read the config %s: %s", path, cause);
	return err_hint(err, "Point --config or SANDBOX_CONFIG at a readable YAML or JSON5 file.");
}

static int read_file(struct config *config, struct err *err)
{
	struct stat status;
	AUTO_FD int fd = open(config->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	if (fd < 0 || fstat(fd, &status) < 0)
		return cannot_read(config->path, strerror(errno), err);
	if (!S_ISREG(status.st_mode))
		return cannot_read(config->path, "it is not a regular file", err);
	size_t size = (size_t)status.st_size;
	if (size > MAX_FILE_BYTES)
		return cannot_read(config->path, "it is over the limit of 2 MiB", err);

	/* Sized once and wiped with the document, as the text may hold a key. */
	char *text = document_alloc(&config->document, size + 2);
	ssize_t len = fd_read_full(fd, text, size + 1);
	if (len < 0)
		return cannot_read(config->path, strerror(errno), err);
	if ((size_t)len != size) {
		cannot_read(config->path, "it changed while it was read", err);
		return err_hint(err, "Try again.");
	}
	return parse(config, (struct span){ text, size }, err);
}

struct config *config_load(const struct caller *caller, struct err *err)
{
	AUTO_CONFIG struct config *config = xcalloc(1, sizeof(*config));
	if (find_file(&config->path, caller, err) < 0 ||
	    (config->path && read_file(config, err) < 0) ||
	    roster_read(&config->roster, node_get(config->root, "agents"), err) < 0)
		return NULL;
	return mem_take(&config);
}

void config_free(struct config *config)
{
	if (!config)
		return;
	roster_clear(&config->roster);
	document_clear(&config->document);
	free(config->path);
	free(config);
}

const char *config_path(const struct config *config)
{
	return config->path;
}

const struct node *config_root(const struct config *config)
{
	return config->root;
}

const struct roster *config_roster(const struct config *config)
{
	return &config->roster;
}
