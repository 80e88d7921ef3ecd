#include "secrets/secret.h"
#include "tests/unit/config/fixture.h"

#define ANSWER(members) "echo '{\"protocolVersion\": 1, " members "}'"
#define BARE "jsonOnly: false"

static struct secret value;

static void provide(const char *script)
{
	AUTO_FREE char *text = xasprintf("#!/bin/sh\n%s\n", script);
	put("bin/vault", text);
	assert_int_equal(chmod(at_home("bin/vault"), 0700), 0);
}

static bool configure(const char *options, const char *id)
{
	AUTO_FREE char *text = xasprintf(
		"{secrets: {providers: {p: {source: 'exec', command: '%s/bin/vault', %s}}},"
		"agents: {defaults: {sandbox: {ssh: {identityData:"
		"{source: 'exec', provider: 'p', id: '%s'}}}}}}",
		home, options, id);
	use_config("c.json5", text);
	return try_resolve(NULL, NULL);
}

static int ask(const char *options)
{
	if (!configure(options, "k"))
		fail_msg("%s", err.msg);
	return secret_resolve(&value, &settings->ssh.identity_data, &caller, &err);
}

static void assert_value(const char *options, const char *expected)
{
	if (ask(options) < 0)
		fail_msg("%s", err.msg);
	assert_string_equal(value.data, expected);
}

static void assert_refused(const char *options, const char *cause)
{
	assert_int_equal(ask(options), -1);
	assert_int_equal(err.kind, ERR_SECRET);
	assert_error(cause);
	assert_true(!value.data && !strstr(err.msg, "hunter2") && !strstr(err.hint, "hunter2"));
}

static void good_answers_give_their_value(void **state)
{
	(void)state;
	static const char *const cases[][3] = {
		{ ANSWER("\"values\": {\"k\": \" a \"}, \"errors\": {\"j\": {}}"), "", " a " },
		{ ANSWER("\"values\": {\"k\": \"a\"}"), BARE, "a" },
		{ "echo ' a b '; echo noise >&2", BARE, "a b" },
		{ "echo '\"12\"'", BARE, "12" },
		{ "printf 12ab", BARE ", maxOutputBytes: 4", "12ab" },
		{ "printf '%s|' \"$@\"", BARE ", args: ['a b', '$HOME;']", "a b|$HOME;|" },
		{ "echo \"$A,$B,$C,$HOME,${PWD##*/}\"",
		  BARE ", passEnv: ['A', 'B', 'D'], env: {B: 'own'}", "a,own,,,bin" },
	};
	strv_setenv(&caller.env, "A", "a");
	strv_setenv(&caller.env, "B", "b");
	strv_setenv(&caller.env, "C", "c");
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		provide(cases[i][0]);
		assert_value(cases[i][1], cases[i][2]);
	}
}

static void bad_answers_are_refused_without_their_text(void **state)
{
	(void)state;
	static const char *const cases[][3] = {
		{ "echo hunter2", "", "no JSON object" },
		{ "echo 12", BARE, "no JSON object" },
		{ "echo true", BARE, "no JSON object" },
		{ "printf 'hunter2\\0x'", BARE, "not text" },
		{ "echo hunter2 >&2", BARE, "printed nothing" },
		{ "echo hunter2; echo hunter2 >&2; exit 3", BARE, "status 3" },
		{ "echo hunter2; kill -9 $$", BARE, "signal 9" },
		{ "echo '{\"protocolVersion\": 2, \"values\": {\"k\": \"hunter2\"}}'", "",
		  "protocolVersion" },
		{ ANSWER("\"k\": \"hunter2\""), "", "without `values`" },
		{ ANSWER("\"values\": {\"j\": \"hunter2\"}"), "", "no value" },
		{ ANSWER("\"values\": {\"k\": \"\"}"), "", "empty" },
		{ ANSWER("\"values\": {\"k\": [\"hunter2\"]}"), "", "not text" },
		{ ANSWER("\"values\": {\"k\": \"a\"}, \"errors\": {\"k\": {\"code\": "
			 "\"NOT_FOUND\"}}"),
		  "", "NOT_FOUND" },
		{ ANSWER("\"values\": {}, \"errors\": {\"k\": {\"code\": \"hunter2\"}}"), "",
		  "with an error" },
		{ "printf abc; printf de >&2", BARE ", maxOutputBytes: 4", "more than 4 bytes" },
		{ "exec yes hunter2", BARE, "more than 1048576 bytes" },
		{ "sleep 600", "noOutputTimeoutMs: 50", "silent for 50 ms" },
		{ "exec >&- 2>&-; sleep 600", "timeoutMs: 50", "within 50 ms" },
	};
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		provide(cases[i][0]);
		assert_refused(cases[i][1], cases[i][2]);
	}
}

static void the_command_must_be_ours_alone(void **state)
{
	(void)state;
	AUTO_FREE char *path = path_join(home, "bin/vault");
	provide("echo a");
	put("bi/other", "");
	assert_value(BARE ", trustedDirs: ['/nowhere', '~/bin']", "a");
	assert_refused("trustedDirs: ['~/bi']", "outside");
	assert_refused("command: 'vault'", "not an absolute path");
	assert_int_equal(chmod(path, 0720), 0);
	assert_refused("", "changed by other users");
	assert_int_equal(chmod(path, 0600), 0);
	assert_refused("", "not executable");
	if (chown(path, geteuid() + 1, (gid_t)-1) == 0)
		assert_refused("", "another account");
	else
		assert_refused("command: '/usr/bin/env'", "another account");
	assert_true(unlink(path) == 0 && symlink("/bin/true", path) == 0);
	assert_refused("", "symlink");
	assert_true(unlink(path) == 0 && mkdir(path, 0700) == 0);
	assert_refused("", "not a regular file");
}

static void ids_are_checked_with_the_config(void **state)
{
	(void)state;
	static const char *const bad[] = { "-k", "/k", "a/../b", "a/.", "a b" };
	for (size_t i = 0; i < ARRAY_LEN(bad); i++)
		assert_false(configure("", bad[i]));
	assert_true(configure("", "op://team/..ssh#key-1"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(good_answers_give_their_value),
		TEST(bad_answers_are_refused_without_their_text),
		TEST(the_command_must_be_ours_alone),
		TEST(ids_are_checked_with_the_config),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
