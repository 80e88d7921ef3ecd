#include "broker/cli/listing.h"

#include "base/clock.h"
#include "broker/cli/output.h"
#include "broker/cli/table.h"

#include <inttypes.h>

#define DAY_MS (24 * HOUR_MS)

static void add_state(struct buf *out, const json_t *sandbox, const char *key)
{
	const json_t *running = json_object_get(sandbox, key);
	buf_add_str(out, !json_is_boolean(running) ? "unknown" :
			 json_is_true(running)	   ? "running" :
						     "stopped");
}

static void add_age(struct buf *out, const json_t *sandbox, const char *key)
{
	int64_t age_ms = clock_wall_ms() - json_integer_value(json_object_get(sandbox, key));
	if (age_ms < MINUTE_MS)
		buf_add_str(out, "just now");
	else if (age_ms < HOUR_MS)
		buf_printf(out, "%" PRId64 "m ago", age_ms / MINUTE_MS);
	else if (age_ms < 2 * DAY_MS)
		buf_printf(out, "%" PRId64 "h ago", age_ms / HOUR_MS);
	else
		buf_printf(out, "%" PRId64 "d ago", age_ms / DAY_MS);
}

static const struct {
	const char *title, *key;
	void (*add)(struct buf *out, const json_t *sandbox, const char *key);
} columns[] = {
	{ "NAME", "name", output_add_member },		 { "STATE", "running", add_state },
	{ "BACKEND", "backendId", output_add_member },	 { "TARGET", "target", output_add_member },
	{ "SCOPE", "sessionKey", output_add_member },	 { "USED", "lastUsedAtMs", add_age },
	{ "WORKSPACE", "workspace", output_add_member },
};

void listing_render(struct buf *out, const json_t *sandboxes)
{
	AUTO_TABLE struct table table = { .columns = ARRAY_LEN(columns) };
	for (size_t column = 0; column < ARRAY_LEN(columns); column++)
		buf_add_str(table_cell(&table), columns[column].title);
	for (size_t row = 0; row < json_array_size(sandboxes); row++) {
		for (size_t column = 0; column < ARRAY_LEN(columns); column++) {
			struct buf *cell = table_cell(&table);
			columns[column].add(cell, json_array_get(sandboxes, row),
					    columns[column].key);
			if (cell->len == 0)
				buf_add_char(cell, '-');
		}
	}
	table_render(out, &table);
}
