#include "broker/bridge/gate.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"

#include <sys/queue.h>

/* Exists only while it is held. */
struct gate {
	LIST_ENTRY(gate) siblings;
	struct gates *gates;
	char *name;
};

struct gates {
	pthread_mutex_t lock;
	pthread_cond_t released;
	LIST_HEAD(, gate) held;
};

struct gates *gates_new(void)
{
	struct gates *gates = xcalloc(1, sizeof(*gates));
	pthread_mutex_init(&gates->lock, NULL);
	cond_init(&gates->released);
	return gates;
}

void gates_free(struct gates *gates)
{
	free(gates);
}

static bool is_held(const struct gates *gates, const char *name)
{
	const struct gate *gate;
	LIST_FOREACH(gate, &gates->held, siblings)
		if (text_equal(gate->name, name))
			return true;
	return false;
}

static struct gate *enter(struct gates *gates, const char *name, const struct call *call,
			  struct err *err)
{
	LOCK_SCOPE(&gates->lock);
	while (is_held(gates, name)) {
		if (call && call_check_cancelled(call, err) < 0)
			return NULL;
		cond_wait_until(&gates->released, &gates->lock,
				clock_now_ms() + CALL_CANCEL_POLL_MS);
	}
	struct gate *gate = xcalloc(1, sizeof(*gate));
	gate->gates = gates;
	gate->name = xstrdup(name);
	LIST_INSERT_HEAD(&gates->held, gate, siblings);
	return gate;
}

struct gate *gate_enter(struct call *call, const char *name, struct err *err)
{
	return enter(call->broker->gates, name, call, err);
}

struct gate *gate_wait(struct gates *gates, const char *name)
{
	return enter(gates, name, NULL, NULL);
}

void gate_leave(struct gate *gate)
{
	if (!gate)
		return;
	LOCK_SCOPE(&gate->gates->lock);
	LIST_REMOVE(gate, siblings);
	pthread_cond_broadcast(&gate->gates->released);
	free(gate->name);
	free(gate);
}
