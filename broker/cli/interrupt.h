/*
 * While a call is in flight, SIGINT, SIGTERM and SIGHUP cancel it, so that its remaining output
 * still arrives. A second signal, or ten seconds without an answer, ends the program at once.
 */
#pragma once

#include <stdbool.h>

/* The request must have been sent in full: the cancel is written to the same socket. */
void interrupt_arm(int daemon_fd, int call_id);
void interrupt_disarm(void);
/* Cancels the armed call, once. Safe from any thread. */
void interrupt_cancel_call(void);
/* The signal that cancelled a call, or 0. */
int interrupt_signal(void);
/* Whether such a signal has come or is about to be handled. For one thread that blocks signals. */
bool interrupt_is_near(void);
