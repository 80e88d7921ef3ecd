/* Preloaded into the daemon that makes a fixture, so that nothing in it ever expires. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define CENTURY_SECONDS (100L * 365 * 24 * 3600)

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	int status = (int)syscall(SYS_clock_gettime, clock_id, tp);
	if (status == 0 && clock_id == CLOCK_REALTIME)
		tp->tv_sec += CENTURY_SECONDS;
	return status;
}
