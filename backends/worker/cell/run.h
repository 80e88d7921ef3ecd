/* A started command as the cell holds it: its pipes and the line to its keeper. */
#pragma once

#include "backends/worker/jail/jail.h"
#include "base/strv.h"

enum { RUN_OUTPUTS = 2 };

struct run {
	struct jail *jail;
	/* Non-blocking; each is -1 once closed. */
	int stdin_fd, output_fds[RUN_OUTPUTS];
	int control_fd; /* readable when the command has ended */
	bool others_remain;
};

int run_start(struct run *run, struct jail *jail, const struct strv *argv, const struct strv *env,
	      const char *cwd, bool has_stdin, struct err *err);
/* Ends the whole tree. The exit is reported only when all of it is gone. */
void run_terminate(struct run *run);
/* Blocks for the command's wait status. */
int run_wait(struct run *run);
/* Lets go. Processes that the command left behind live on, and what they print is dropped. */
void run_release(struct run *run);
