#include "backends/container/mounts.h"

#include "backends/binds.h"
#include "backends/container_protocol.h"
#include "backends/protocol.h"
#include "base/path.h"
#include "base/text.h"

#include <sys/stat.h>

#define BINDS_KEY "docker.binds"

struct mounts {
	struct plan *plan;
	const struct errand *errand;
	const char *workdir;
	/* Where the gateway's workspace is seen, if it is. */
	const char *project;
	/* The value of CONTAINER_MOUNTS_VARIABLE: for binds, and for hidden paths. */
	struct buf bound, hidden;
	/* An engine takes no target twice. The second list has those with nothing to guard below.
	 */
	struct strv targets, sealed;
};

static void mounts_clear(struct mounts *mounts)
{
	buf_clear(&mounts->bound);
	buf_clear(&mounts->hidden);
	strv_clear(&mounts->targets);
	strv_clear(&mounts->sealed);
}

/* Both engines read the argument as a line of CSV. */
static void add_field(struct buf *line, const char *name, const char *path)
{
	buf_printf(line, ",\"%s=", name);
	for (; *path; path++) {
		if (*path == '"')
			buf_add_char(line, '"');
		buf_add_char(line, *path);
	}
	buf_add_char(line, '"');
}

void mounts_add(struct strv *arguments, const char *source, const char *target, bool read_only)
{
	struct buf line = { 0 };
	buf_printf(&line, "--mount=type=bind%s", read_only ? ",readonly" : "");
	add_field(&line, "source", source);
	add_field(&line, "target", target);
	strv_push(arguments, buf_take(&line));
}

static void add_own(struct mounts *mounts, const char *name, const char *target, bool read_only)
{
	AUTO_FREE char *source = path_join(mounts->plan->folder, name);
	mounts_add(&mounts->plan->options, source, target, read_only);
}

/* A mount keeps showing a file that has been replaced, so its inode is part of the plan. */
static void note_source(struct mounts *mounts, const char *source, const char *target,
			const struct stat *status)
{
	strv_add(&mounts->plan->sources, source);
	strv_addf(&mounts->plan->inodes, "%ju", (uintmax_t)status->st_ino);
	strv_add(&mounts->targets, target);
}

static void add_root(struct mounts *mounts)
{
	static const char *const names[] = { ROOT_STATE, ROOT_WORKSPACE, ROOT_HOME, ROOT_TMP };
	for (size_t i = 0; i < ARRAY_LEN(names); i++) {
		AUTO_FREE char *name = path_join(FOLDER_ROOT, names[i]);
		AUTO_FREE char *target = path_join(mounts->plan->root, names[i]);
		add_own(mounts, name, target, false);
	}
	add_own(mounts, FOLDER_ROOT "/" ROOT_HOME, CONTAINER_HOME, false);
	add_own(mounts, FOLDER_PROGRAMS, CONTAINER_PROGRAMS, true);
}

static int add_workspace(struct mounts *mounts, struct err *err)
{
	const struct settings *settings = mounts->errand->settings;
	struct plan *plan = mounts->plan;
	if (!plan->writes_workspace)
		add_own(mounts, FOLDER_ROOT "/" ROOT_WORKSPACE, mounts->workdir,
			settings->access == ACCESS_RO);
	if (!*plan->workspace)
		return 0;
	struct stat status;
	if (stat(plan->workspace, &status) < 0) {
		err_sys(err, "cannot open the workspace %s", plan->workspace);
		err_hint(err, "Create that folder, or set `workspace` to another.");
		return settings_blame(settings, "workspace", err);
	}
	mounts->project = plan->writes_workspace ? mounts->workdir : VISIBLE_AGENT;
	mounts_add(&plan->options, plan->workspace, mounts->project, !plan->writes_workspace);
	note_source(mounts, plan->workspace, mounts->project, &status);
	return 0;
}

/* Docker's options: a bind is writable unless it says ro. Returns it as bind_check() reads it. */
static char *translate_bind(char *relabel, const char *text, struct err *err)
{
	text += strspn(text, " \t");
	const char *target = strchr(text, ':'), *end = strchrnul(target ? target + 1 : text, ':');
	AUTO_FREE char *options = xstrdup(*end ? end + 1 : NULL);
	const char *mode = "rw";
	char *rest = options;
	for (const char *option; (option = strsep(&rest, ","));) {
		if (text_equal(option, "ro")) {
			mode = "ro";
		} else if (text_equal(option, "z") || text_equal(option, "Z")) {
			*relabel = *option;
		} else if (!text_equal(option, "rw")) {
			err_set(err, ERR_CONFIG, "the bind %.800s has an unknown option", text);
			err_hint(err, "Use ro or rw, and z or Z for SELinux.");
			return NULL;
		}
	}
	return xasprintf("%.*s%s%s", (int)(end - text), text, target ? ":" : "",
			 target ? mode : "");
}

static int check_bind(struct bind *bind, const char *text, const struct mounts *mounts,
		      struct err *err)
{
	const struct errand *errand = mounts->errand;
	const struct docker_settings *docker = &errand->settings->docker;
	AUTO_FREE char *home = caller_home(errand->caller);
	char *reserved[] = { CONTAINER_OWN, "/proc", "/dev", (char *)mounts->workdir,
			     VISIBLE_AGENT };
	size_t reserved_count = ARRAY_LEN(reserved) - (docker->allows_reserved_targets ? 2 : 0);
	char *inside[] = { (char *)errand->workspace, errand->settings->workspace };
	size_t inside_count =
		text_equal(errand->workspace, errand->settings->workspace_real) ? 2 : 1;
	struct bind_policy policy = {
		.config_key = BINDS_KEY,
		.home = home,
		.blocked = &errand->guarded->hidden,
		.reserved_targets = &(struct strv){ reserved, reserved_count },
	};
	if (bind_check(bind, text, &policy, err) < 0)
		return -1;
	if (path_below(CONTAINER_HOME, bind->target) || path_below(mounts->workdir, bind->target) ||
	    text_equal(bind->target, VISIBLE_AGENT)) {
		err_set(err, ERR_DENIED, "cannot bind %.800s: it would cover a sandbox's folder",
			text);
		return err_hint(err, "Choose a target inside that folder, or elsewhere.");
	}
	if (docker->allows_external_sources)
		return 0;
	bind_clear(bind);
	policy.allowed_roots = &(struct strv){ inside, inside_count };
	if (bind_check(bind, text, &policy, err) == 0)
		return 0;
	err_set(err, ERR_DENIED, "cannot bind %.800s: its source lies outside the workspace", text);
	return err_hint(err, "Set docker.dangerouslyAllowExternalBindSources to allow that.");
}

static int add_bind(struct mounts *mounts, const char *configured, struct err *err)
{
	char relabel = 0;
	struct stat status;
	__attribute__((cleanup(bind_clear))) struct bind bind = { 0 };
	AUTO_FREE char *text = translate_bind(&relabel, configured, err);
	if (!text || check_bind(&bind, text, mounts, err) < 0)
		return -1;
	if (strv_has(&mounts->targets, bind.target))
		return 0;
	if (stat(bind.source, &status) < 0) {
		err_sys(err, "cannot bind %s", bind.source);
		return err_hint(err, "Create it, or take it out of " BINDS_KEY ".");
	}
	if (relabel && !strchr(bind.source, ':'))
		strv_addf(&mounts->plan->options, "--volume=%s:%s:%s,%c", bind.source, bind.target,
			  bind.read_only ? "ro" : "rw", relabel);
	else
		mounts_add(&mounts->plan->options, bind.source, bind.target, bind.read_only);
	note_source(mounts, bind.source, bind.target, &status);
	strv_add(&mounts->sealed, bind.target);
	buf_printf(&mounts->bound,
		   "%c%s:", bind.read_only ? CONTAINER_READ_ONLY : CONTAINER_WRITABLE, bind.target);
	return 0;
}

static bool is_real(const char *path)
{
	AUTO_FREE char *real = realpath(path, NULL);
	return text_equal(real, path);
}

enum guard { GUARD_PINNED, GUARD_READ_ONLY, GUARD_HIDDEN };

static void add_guard(struct mounts *mounts, const char *inner, enum guard guard)
{
	struct plan *plan = mounts->plan;
	struct stat status;
	AUTO_FREE char *source = path_join(plan->workspace, inner);
	AUTO_FREE char *target = path_join(mounts->project, inner);
	if (strv_has(&mounts->targets, target) || stat(source, &status) < 0)
		return;
	bool is_folder = S_ISDIR(status.st_mode);
	AUTO_FREE char *cover =
		path_join(plan->folder, is_folder ? FOLDER_EMPTY : FOLDER_EMPTY_FILE);
	mounts_add(&plan->guards, guard == GUARD_HIDDEN ? cover : source, target,
		   guard != GUARD_PINNED);
	note_source(mounts, source, target, &status);
	if (guard == GUARD_HIDDEN)
		strv_add(&mounts->sealed, target);
	if (guard == GUARD_HIDDEN && !strchr(target, ':'))
		buf_printf(&mounts->hidden, "%c%s:", CONTAINER_HIDDEN, target);
}

static bool lies_in_any(const char *path, const struct strv *folders)
{
	for (size_t i = 0; i < folders->count; i++)
		if (path_below(path, folders->items[i]))
			return true;
	return false;
}

/* The folders above it become mounts too, which keeps them from being renamed. */
static void guard_path(struct mounts *mounts, const char *inner, enum guard guard)
{
	AUTO_FREE char *source = path_join(mounts->plan->workspace, inner);
	AUTO_FREE char *target = path_join(mounts->project, inner);
	if (!is_real(source) || lies_in_any(target, &mounts->sealed))
		return;
	for (const char *slash = inner;
	     mounts->plan->writes_workspace && (slash = strchr(slash, '/')); slash++) {
		AUTO_FREE char *above = xmemdup(inner, (size_t)(slash - inner));
		add_guard(mounts, above,
			  lies_in_any(above, &mounts->errand->guarded->read_only) ?
				  GUARD_READ_ONLY :
				  GUARD_PINNED);
	}
	add_guard(mounts, inner, guard);
}

static void add_guards(struct mounts *mounts)
{
	const struct jail_spec *guarded = mounts->errand->guarded;
	AUTO_STRV struct strv hidden = { 0 };
	strv_extend(&hidden, &guarded->hidden);
	strv_sort(&hidden);
	for (size_t i = 0; i < hidden.count; i++) {
		const char *inner = path_below(hidden.items[i], mounts->plan->workspace);
		if (inner && *inner)
			guard_path(mounts, inner, GUARD_HIDDEN);
	}
	for (size_t i = 0; i < guarded->read_only.count; i++)
		guard_path(mounts, guarded->read_only.items[i], GUARD_READ_ONLY);
}

int mounts_plan(struct plan *plan, const struct errand *errand, struct err *err)
{
	const struct settings *settings = errand->settings;
	AUTO_FREE char *workdir = path_normalize(settings->docker.workdir);
	__attribute__((cleanup(mounts_clear))) struct mounts mounts = { plan, errand, workdir,
									.project = NULL };
	add_root(&mounts);
	if (add_workspace(&mounts, err) < 0)
		return -1;
	/* Of two binds with one target the later holds, so that an agent's replaces a global one.
	 */
	for (size_t i = settings->docker.binds.count; i-- > 0;)
		if (add_bind(&mounts, settings->docker.binds.items[i], err) < 0)
			return settings_blame(settings, BINDS_KEY, err);
	if (mounts.project)
		add_guards(&mounts);
	strv_addf(&plan->options, "--workdir=%s", workdir);
	strv_addf(&plan->options, "--env=" CONTAINER_WORKDIR_VARIABLE "=%s", workdir);
	strv_addf(&plan->guards, "--env=" CONTAINER_MOUNTS_VARIABLE "=%s%s", buf_str(&mounts.bound),
		  buf_str(&mounts.hidden));
	return 0;
}

int mounts_verify(const struct plan *plan, struct err *err)
{
	for (size_t i = 0; i < plan->sources.count; i++) {
		if (is_real(plan->sources.items[i]))
			continue;
		err_set(err, ERR_UNSAFE,
			"the container mounts %s, which has gone or now leads through a symlink",
			plan->sources.items[i]);
		return err_hint(err, "Put it back, or run `sandbox recreate`.");
	}
	return 0;
}
