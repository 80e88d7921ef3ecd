#include "broker/cli/listing.h"

#include "base/clock.h"
#include "base/text.h"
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

static void add_count(struct buf *out, const json_t *sandbox, const char *key)
{
	const json_t *count = json_object_get(sandbox, key);
	if (json_is_integer(count))
		buf_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(count));
}

static void add_size(struct buf *out, const json_t *sandbox, const char *key)
{
	const json_t *bytes = json_object_get(sandbox, key);
	if (json_is_integer(bytes))
		text_add_size(out, (uint64_t)json_integer_value(bytes));
}

static void add_disk(struct buf *out, const json_t *sandbox, const char *key)
{
	if (json_is_true(json_object_get(sandbox, "diskPartial")))
		buf_add_char(out, '>');
	add_size(out, sandbox, key);
}

void listing_add_age(struct buf *out, const json_t *row, const char *key)
{
	int64_t age_ms = clock_wall_ms() - json_integer_value(json_object_get(row, key));
	if (age_ms < MINUTE_MS)
		buf_add_str(out, "just now");
	else if (age_ms < HOUR_MS)
		buf_printf(out, "%" PRId64 "m ago", age_ms / MINUTE_MS);
	else if (age_ms < 2 * DAY_MS)
		buf_printf(out, "%" PRId64 "h ago", age_ms / HOUR_MS);
	else
		buf_printf(out, "%" PRId64 "d ago", age_ms / DAY_MS);
}

void listing_render_columns(struct buf *out, const json_t *rows,
			    const struct listing_column *columns, size_t count)
{
	AUTO_TABLE struct table table = { .columns = count };
	for (size_t column = 0; column < count; column++)
		buf_add_str(table_cell(&table), columns[column].title);
	for (size_t row = 0; row < json_array_size(rows); row++) {
		for (size_t column = 0; column < count; column++) {
			struct buf *cell = table_cell(&table);
			columns[column].add(cell, json_array_get(rows, row), columns[column].key);
			if (cell->len == 0)
				buf_add_char(cell, '-');
		}
	}
	table_render(out, &table);
}

void listing_render(struct buf *out, const json_t *sandboxes)
{
	static const struct listing_column columns[] = {
		{ "NAME", "name", output_add_member },
		{ "STATE", "running", add_state },
		{ "BACKEND", "backendId", output_add_member },
		{ "TARGET", "target", output_add_member },
		{ "SCOPE", "sessionKey", output_add_member },
		{ "USED", "lastUsedAtMs", listing_add_age },
		{ "WORKSPACE", "workspace", output_add_member },
		{ "PROCS", "processes", add_count },
		{ "MEMORY", "memoryBytes", add_size },
		{ "DISK", "diskBytes", add_disk },
	};
	/* The last three are left out where no sandbox was measured. */
	bool measured = json_object_get(json_array_get(sandboxes, 0), "processes");
	listing_render_columns(out, sandboxes, columns, ARRAY_LEN(columns) - (measured ? 0 : 3));
}

void listing_add_paths(struct buf *out, const char *title, const json_t *paths)
{
	const json_t *names = json_object_get(paths, "paths");
	json_int_t left = json_integer_value(json_object_get(paths, "count"));
	if (left == 0)
		return;
	buf_printf(out, "%s: ", title);
	for (size_t i = 0; i < json_array_size(names); i++, left--) {
		buf_add_str(out, i > 0 ? ", " : "");
		output_add_value(out, json_array_get(names, i));
	}
	if (left > 0)
		buf_printf(out, " and %lld more", left);
	buf_add_char(out, '\n');
}
