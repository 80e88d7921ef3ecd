/* Locks by name: on a sandbox, so that making, using and removing it never overlap. */
#pragma once

#include "broker/call.h"

struct gate;

struct gates *gates_new(void);
void gates_free(struct gates *gates);

/* Waits for the gate. NULL if the call is cancelled meanwhile. */
struct gate *gate_enter(struct call *call, const char *name, struct err *err);
/* Waits however long it takes, for work that a cancel must not leave undone. */
struct gate *gate_wait(struct gates *gates, const char *name);
/* NULL is allowed. */
void gate_leave(struct gate *gate);

static inline void gate_drop(struct gate **gate)
{
	gate_leave(*gate);
}

#define AUTO_GATE __attribute__((cleanup(gate_drop)))
