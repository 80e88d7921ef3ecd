/* Parses the "*** Begin Patch" format. */
#include "broker/tools/text/fold.h"
#include "broker/tools/text/patch_reader.h"

static struct span next_line(const struct patch_reader *reader)
{
	return reader_line(reader, reader->next);
}

static bool at_marker(const struct patch_reader *reader, const char *marker)
{
	return span_equal(trim_both(next_line(reader)), span_of(marker));
}

static void skip_empty_lines(struct patch_reader *reader)
{
	while (reader->next < reader->count && next_line(reader).len == 0)
		reader->next++;
}

static void read_added_lines(struct patch_reader *reader, struct patch_operation *operation)
{
	struct hunk *hunk = ARRAY_PUSH(operation->hunks, operation->hunk_count);
	for (; reader_side(next_line(reader)) == SIDE_NEW; reader->next++)
		hunk_add_line(hunk, next_line(reader), ENDING_LF);
}

static int read_chunk(struct patch_reader *reader, struct patch_operation *operation,
		      struct err *err)
{
	if (operation->hunk_count && !span_starts_with(next_line(reader), "@@"))
		return reader_fail(reader, ERR_INVALID,
				   "this is neither a line of a chunk nor '@@'",
				   "Start each line of a chunk with a space, '-' or '+'.", err);
	struct hunk_counts counts;
	struct hunk *hunk = reader_start_hunk(&counts, reader, operation);
	for (; reader->next < reader->count && reader_side(next_line(reader)); reader->next++)
		hunk_add_line(hunk, next_line(reader), ENDING_LF);
	if (hunk->line_count == 0)
		return reader_fail(
			reader, ERR_INVALID, "expected the lines of a chunk",
			"Follow one '@@' line with lines that start with a space, '-' or '+'.",
			err);
	hunk->at_end = at_marker(reader, "*** End of File");
	reader->next += hunk->at_end;
	return 0;
}

static int read_update(struct patch_reader *reader, struct patch_operation *operation,
		       struct err *err)
{
	struct span line = trim_both(next_line(reader));
	if (span_skip(&line, "*** Move to:")) {
		operation->action = PATCH_MOVE;
		if (reader_path(&operation->other_path, reader, trim_both(line), err) < 0)
			return -1;
		reader->next++;
	}
	for (skip_empty_lines(reader); reader->next < reader->count &&
				       !span_starts_with(trim_both(next_line(reader)), "*** ");
	     skip_empty_lines(reader))
		if (read_chunk(reader, operation, err) < 0)
			return -1;
	if (operation->hunk_count == 0)
		return reader_fail(reader, ERR_INVALID, "the update before this has no chunk",
				   "Add a chunk; to only move a file, give one line of context.",
				   err);
	return 0;
}

static int read_operation(struct patch_reader *reader, struct err *err)
{
	static const char *const markers[] = {
		[PATCH_ADD] = "*** Add File:",
		[PATCH_DELETE] = "*** Delete File:",
		[PATCH_UPDATE] = "*** Update File:",
	};
	struct span line = trim_both(next_line(reader));
	enum patch_action action = PATCH_ADD;
	while (action < ARRAY_LEN(markers) && !span_skip(&line, markers[action]))
		action++;
	if (action == ARRAY_LEN(markers))
		return reader_fail(
			reader, ERR_INVALID, "expected an operation",
			"Use '*** Add File: PATH', '*** Update File: PATH' or '*** Delete "
			"File: PATH'. Every line of an added file starts with '+'.",
			err);

	struct patch_operation *operation =
		ARRAY_PUSH(reader->patch->operations, reader->patch->count);
	operation->action = action;
	if (reader_path(&operation->path, reader, trim_both(line), err) < 0)
		return -1;
	reader->next++;
	if (action == PATCH_ADD)
		read_added_lines(reader, operation);
	return action == PATCH_UPDATE ? read_update(reader, operation, err) : 0;
}

/* Puts the closing marker out of reach: indented, it would pass for a line of context. */
static int cut_at_end_marker(struct patch_reader *reader, struct err *err)
{
	size_t begin = reader->next;
	for (reader->next = reader->count - 1; reader->next > begin; reader->next--) {
		if (at_marker(reader, "*** End Patch")) {
			reader->count = reader->next;
			reader->next = begin + 1;
			return 0;
		}
		struct span line = next_line(reader);
		if (span_starts_with(line, "*** ") || span_starts_with(line, "@@") ||
		    reader_side(line) == SIDE_NEW)
			break;
	}
	err_set(err, ERR_INVALID, "the patch does not end with '*** End Patch'");
	return err_hint(err, "Check that it was not cut short, and end it with that line.");
}

int patch_read_envelope(struct patch_reader *reader, struct err *err)
{
	if (cut_at_end_marker(reader, err) < 0)
		return -1;
	while (reader->next < reader->count)
		if (read_operation(reader, err) < 0)
			return -1;
	return 0;
}
