#include "secrets/identity.h"
#include "tests/unit/config/fixture.h"

#include <sys/wait.h>

#define FILE_REF(provider, id) "{source: 'file', provider: '" provider "', id: '" id "'}"

static struct secret value;

static int resolve_data(const char *data)
{
	AUTO_FREE char *text = xasprintf(
		"{secrets: {providers: {json: {source: 'file', path: '~/s'},"
		"one: {source: 'file', path: 's', mode: 'singleValue', maxBytes: 16},"
		"none: {source: 'env', allowlist: []}, run: {source: 'exec', command: '/bin/x'}}},"
		"agents: {defaults: {sandbox: {ssh: {identityData: %s}}}}}",
		data);
	use_config("c.json5", text);
	resolve(NULL, NULL);
	return secret_resolve(&value, &settings->ssh.identity_data, &caller, &err);
}

static void assert_value(const char *data, const char *expected)
{
	if (resolve_data(data) < 0)
		fail_msg("%s", err.msg);
	assert_string_equal(value.data, expected);
}

static void assert_refused(const char *data, const char *cause)
{
	assert_int_equal(resolve_data(data), -1);
	assert_int_equal(err.kind, ERR_SECRET);
	assert_error(cause);
	assert_true(!value.data && !strstr(err.msg, "hunter2") && !strstr(err.hint, "hunter2"));
}

static void env_refs_read_the_callers_environment(void **state)
{
	(void)state;
	strv_setenv(&caller.env, "KEY", "hunter2");
	assert_value("'$KEY'", "hunter2");
	assert_value("'${KEY}'", "hunter2");
	assert_value("{source: 'env', provider: 'default', id: 'KEY'}", "hunter2");
	assert_value("'$KEY and more'", "$KEY and more");
	assert_refused("'$PATH'", "PATH is unset");
	assert_refused("{source: 'env', provider: 'none', id: 'KEY'}", "allowlist");
	assert_refused("{source: 'env', provider: 'json', id: 'KEY'}", "no env provider");
	assert_refused("{source: 'exec', provider: 'run', id: 'k'}", "cannot run /bin/x");
	assert_refused("{source: 'store', provider: 'default', id: 'KEY'}", "not supported");
}

static void file_refs_follow_pointers_or_take_it_all(void **state)
{
	(void)state;
	put("s", "\xef\xbb\xbf{\"a/b\": [{\"~1\": \"hunter2\"}], \"n\": 1}");
	assert_value(FILE_REF("json", "/a~1b/0/~01"), "hunter2");
	assert_refused(FILE_REF("json", "/a~1b/1"), "nothing at");
	assert_refused(FILE_REF("json", "/n"), "no text");
	assert_refused(FILE_REF("one", "value"), "limit of 16");
	put("s", "\xef\xbb\xbfhunter2\n\r\n");
	assert_value(FILE_REF("one", "value"), "hunter2\n");
	assert_refused(FILE_REF("json", "/a"), "expected a value");
	assert_refused(FILE_REF("one", "/a"), "does not fit");
	put("s", "\n");
	assert_refused(FILE_REF("one", "value"), "is empty");
}

static void a_secret_file_must_be_private(void **state)
{
	(void)state;
	AUTO_FREE char *path = path_join(home, "s");
	put("s", "hunter2");
	assert_int_equal(link(path, at_home("twin")), 0);
	assert_refused(FILE_REF("one", "value"), "hard link");
	assert_int_equal(chmod(path, 0640), 0);
	assert_refused(FILE_REF("one", "value"), "open to other users");
	assert_true(unlink(path) == 0 && symlink("twin", path) == 0);
	assert_refused(FILE_REF("one", "value"), "symlink");
	assert_true(unlink(path) == 0 && mkfifo(path, 0600) == 0);
	assert_refused(FILE_REF("one", "value"), "not a regular file");
}

static void pasted_material_is_repaired(void **state)
{
	(void)state;
	static const char *const pasted[] = { "a\nb", " \357\273\277a\r\nb\r\n\r\n", "a\rb ",
					      "a\\nb\\n", "a\\r\\nb\\r" };
	for (size_t i = 0; i < ARRAY_LEN(pasted); i++) {
		secret_set(&value, span_of(pasted[i]));
		identity_normalize(&value);
		assert_string_equal(value.data, "a\nb\n");
		assert_int_equal(value.len, 4);
	}
}

static size_t count_folders(void)
{
	AUTO_STRV struct strv names = { 0 };
	int fd = open(at_home("identities"), O_RDONLY | O_CLOEXEC);
	assert_int_equal(dir_list(&names, fd), 0);
	close(fd);
	return names.count;
}

static void the_sweep_takes_only_what_the_dead_left(void **state)
{
	(void)state;
	pid_t child = fork();
	if (child == 0)
		_exit(!identity_dir_write(identity_dir_create(home, &err), IDENTITY_KEY,
					  span_of("k"), &err));
	assert_int_equal(waitpid(child, NULL, 0), child);
	struct identity_dir *live = identity_dir_create(home, &err);
	const char *path = identity_dir_write(live, IDENTITY_KEY, span_of("k\r\n"), &err);
	assert_int_equal(count_folders(), 2);
	identity_sweep(home, IDENTITY_SWEEP_ABANDONED);
	assert_int_equal(count_folders(), 1);
	struct stat status;
	assert_int_equal(stat(path, &status), 0);
	assert_true((status.st_mode & 0777) == 0600 && status.st_size == 2);
	AUTO_FREE char *folder = path_parent(path);
	assert_true(stat(folder, &status) == 0 && (status.st_mode & 0777) == 0700);
	identity_dir_remove(live);
	assert_int_equal(count_folders(), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(env_refs_read_the_callers_environment),
		TEST(file_refs_follow_pointers_or_take_it_all),
		TEST(a_secret_file_must_be_private),
		TEST(pasted_material_is_repaired),
		TEST(the_sweep_takes_only_what_the_dead_left),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
