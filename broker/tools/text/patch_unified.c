/* Parses unified diffs. Their counts are often wrong, so they only settle what is in doubt. */
#include "broker/tools/text/unified_header.h"

struct unified {
	struct patch_reader *reader;
	bool from_git;	       /* the present file began with "diff --git" */
	bool fenced;	       /* inside a Markdown code fence */
	bool prose_may_follow; /* a fence or a mail signature has closed the last hunk */
};

static bool is_fence(struct span line)
{
	return span_starts_with(line, "```") || span_starts_with(line, "~~~");
}

static bool is_change(struct span line)
{
	return reader_side(line) == SIDE_OLD || reader_side(line) == SIDE_NEW;
}

static bool starts_section(struct span line)
{
	static const char *const prefixes[] = { "@@", "diff -", "Index: ", "Binary files ",
						"*** " };
	for (size_t i = 0; i < ARRAY_LEN(prefixes); i++)
		if (span_starts_with(line, prefixes[i]))
			return true;
	return false;
}

/* Where a hunk that starts at the next line ends by its counts, or 0 if they cannot be right. */
static size_t counted_end(const struct patch_reader *reader, struct hunk_counts left)
{
	size_t at = reader->next;
	for (; left.old_lines || left.new_lines; at++) {
		struct span line = reader_line(reader, at);
		enum side side = reader_side(line);
		if (span_starts_with(line, "\\"))
			continue;
		if (at >= reader->count || !side || ((side & SIDE_OLD) && !left.old_lines--) ||
		    ((side & SIDE_NEW) && !left.new_lines--))
			return 0;
	}
	return at + span_starts_with(reader_line(reader, at), "\\");
}

/* Removing "-- x" and adding "++ y" looks just like the start of another file. */
static bool starts_file(const struct unified *unified, size_t at, size_t counted)
{
	const struct patch_reader *reader = unified->reader;
	if (!unified_names_at(reader, at))
		return false;
	bool hunk_follows = span_starts_with(reader_line(reader, at + 2), "@@");
	if (at < counted)
		return !unified->from_git && hunk_follows && unified_names_agree(reader, at);
	return hunk_follows || unified_names_agree(reader, at);
}

/* The first line that is certainly not part of the hunk. */
static size_t find_boundary(struct unified *unified, size_t counted)
{
	const struct patch_reader *reader = unified->reader;
	size_t at = reader->next;
	for (; at < reader->count; at++) {
		struct span line = reader->lines[at], following = reader_line(reader, at + 1);
		bool signature = at == counted && span_equal(line, span_of("-- ")) &&
				 following.len && !reader_side(following) &&
				 !starts_section(following) && !is_fence(following) &&
				 following.data[0] != '\\';
		unified->prose_may_follow =
			signature || (unified->fenced && is_fence(line) && !is_change(following));
		if (unified->prose_may_follow || starts_section(line) ||
		    starts_file(unified, at, counted))
			break;
	}
	return at;
}

/*
 * A hunk runs to its last change and the context after that, less blank lines that only separate.
 */
static size_t find_end(struct unified *unified, size_t counted)
{
	const struct patch_reader *reader = unified->reader;
	size_t boundary = find_boundary(unified, counted), end = boundary;
	while (end > reader->next && !is_change(reader->lines[end - 1]))
		end--;
	while (end < boundary &&
	       (reader_side(reader->lines[end]) || reader->lines[end].data[0] == '\\'))
		end++;
	while (end > reader->next && end != counted && reader->lines[end - 1].len == 0)
		end--;
	return end;
}

static bool ends_with_cr(const struct patch_reader *reader, size_t index)
{
	const char *end = reader->lines[index].data + reader->lines[index].len;
	return end < reader->input_end && *end == '\r';
}

/* Takes in "\ No newline at end of file". */
static void drop_last_newline(struct hunk *hunk)
{
	if (hunk->line_count == 0)
		return;
	struct hunk_line *last = &hunk->lines[hunk->line_count - 1];
	hunk->at_end = true;
	if (last->line.ending == ENDING_CRLF) {
		last->line.ending = ENDING_CR;
	} else {
		last->line.ending = ENDING_NONE;
		hunk->unterminated |= last->side;
	}
}

static int read_hunk(struct unified *unified, struct patch_operation *operation, struct err *err)
{
	struct patch_reader *reader = unified->reader;
	/* A CR on the header shows that the CRs are the patch's own, not the file's. */
	bool crlf_patch = ends_with_cr(reader, reader->next);
	struct hunk_counts counts = { 0 };
	struct hunk *hunk = reader_start_hunk(&counts, reader, operation);
	size_t end = find_end(unified, hunk->numbered ? counted_end(reader, counts) : 0);
	for (; reader->next < end; reader->next++) {
		struct span line = reader->lines[reader->next];
		bool crlf = !crlf_patch && ends_with_cr(reader, reader->next);
		if (crlf_patch && line.len && line.data[line.len - 1] == '\r') {
			line.len--;
			crlf = true;
		}
		if (span_starts_with(line, "\\ "))
			drop_last_newline(hunk);
		else
			hunk_add_line(hunk, line, crlf ? ENDING_CRLF : ENDING_LF);
	}
	if (hunk->line_count || operation->action == PATCH_ADD || operation->action == PATCH_DELETE)
		return 0;
	return reader_fail(reader, ERR_INVALID, "expected the lines of a hunk",
			   "Follow each '@@' line with lines that start with a space, '-' or '+'.",
			   err);
}

static int read_file_header(struct unified *unified, struct err *err)
{
	struct patch_reader *reader = unified->reader;
	unified->from_git = !unified_names_at(reader, reader->next);
	struct patch_operation *operation =
		ARRAY_PUSH(reader->patch->operations, reader->patch->count);
	if (unified_read_header(operation, reader, err) < 0)
		return -1;
	while (reader->next < reader->count && reader->lines[reader->next].len == 0)
		reader->next++;

	/* The first hunk may lack its @@ line. */
	struct span line = reader_line(reader, reader->next);
	unified->prose_may_follow = span_equal(line, span_of("-- "));
	if (line.len && reader_side(line) && !unified->prose_may_follow &&
	    !unified_names_at(reader, reader->next))
		return read_hunk(unified, operation, err);
	if (operation->action == PATCH_UPDATE && !operation->mode_change &&
	    !span_starts_with(line, "@@"))
		return reader_fail(reader, ERR_INVALID, "expected a hunk",
				   "Follow the file's names with an '@@' line and the changes.",
				   err);
	return 0;
}

/* Text around the diff is passed over, but never what may be a change. */
static int skip_line(struct unified *unified, struct err *err)
{
	struct patch_reader *reader = unified->reader;
	struct span line = reader->lines[reader->next];
	bool bullet = span_starts_with(line, "- ") && !span_starts_with(line, "-  ");
	bool prose = unified->prose_may_follow && (bullet || span_starts_with(line, "--"));
	unified->fenced ^= is_fence(line);
	if (reader->patch->count && is_change(line) && !prose)
		return reader_fail(reader, ERR_INVALID, "this change is outside any hunk",
				   "Start each line of a hunk with a space, '-' or '+'.", err);
	reader->next++;
	return 0;
}

static int read_next(struct unified *unified, struct err *err)
{
	struct patch_reader *reader = unified->reader;
	struct patch *patch = reader->patch;
	struct span line = reader->lines[reader->next];
	if (unified_check_supported(reader, err) < 0)
		return -1;
	if (span_starts_with(line, "diff --git ") || unified_names_at(reader, reader->next))
		return read_file_header(unified, err);
	if (!span_starts_with(line, "@@"))
		return skip_line(unified, err);
	if (patch->count == 0)
		return reader_fail(reader, ERR_INVALID, "no file is named for this hunk",
				   "Put '--- a/PATH' and '+++ b/PATH' before it.", err);
	return read_hunk(unified, &patch->operations[patch->count - 1], err);
}

int patch_read_unified(struct patch_reader *reader, struct err *err)
{
	struct unified unified = { .reader = reader };
	while (reader->next < reader->count)
		if (read_next(&unified, err) < 0)
			return -1;
	return 0;
}
