/* Running a function in a child that is killed just before its Nth system call. */
#pragma once

#include "tests/unit/base/fixture.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

/* Returns false if the work ended first. */
static inline bool kill_before_call(int number, void (*work)(void))
{
	pid_t child = fork();
	assert_true(child >= 0);
	if (child == 0) {
		if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) < 0 || raise(SIGSTOP) != 0)
			_exit(1);
		work();
		_exit(0);
	}
	/* It stops for the signal, and then on its way into and out of each call. */
	int status;
	for (int stops = 1; waitpid(child, &status, 0) == child && WIFSTOPPED(status); stops++) {
		if (stops == 2 * number)
			kill(child, SIGKILL);
		else
			ptrace(PTRACE_SYSCALL, child, NULL, NULL);
	}
	if (WIFEXITED(status) && WEXITSTATUS(status) == 1) {
		print_message("this system does not allow ptrace\n");
		skip();
	}
	return WIFSIGNALED(status);
}
