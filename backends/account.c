#include "backends/account.h"

#include "base/mem.h"

#include <pthread.h>
#include <pwd.h>
#include <unistd.h>

static struct passwd *found;

static void look_up(void)
{
	static struct passwd entry;
	static char strings[16 * KIB];
	getpwuid_r(geteuid(), &entry, strings, sizeof(strings), &found);
}

static const struct passwd *account(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, look_up);
	return found;
}

const char *account_name(void)
{
	return account() ? account()->pw_name : NULL;
}

const char *account_home(void)
{
	return account() ? account()->pw_dir : "/";
}
