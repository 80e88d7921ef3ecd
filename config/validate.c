/* Checks a tree against the key table. */
#include "config/keys.h"

#include "base/text.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>

/* Past this, a double no longer holds every whole number. */
#define MAX_EXACT 9007199254740992.0
#define MAX_SHOWN_NAME 80
/* Of a script or a variable; the kernel passes a program no string of twice that. */
#define MAX_ARGUMENT_BYTES (64 * KIB)

struct validator {
	struct buf path; /* the dotted key being checked */
	bool failed;
	unsigned failed_line;
	struct err *err;
};

/* Returns true if this is the earliest problem so far, and so the one that err now holds. */
static bool PRINTF_LIKE(4, 5)
	report(struct validator *v, const char *file, unsigned line, const char *format, ...)
{
	if (v->failed && v->failed_line <= line)
		return false;
	v->failed = true;
	v->failed_line = line;
	va_list args;
	va_start(args, format);
	AUTO_FREE char *problem = xvasprintf(format, args);
	va_end(args);
	err_set(v->err, ERR_CONFIG, "%s:%u: %s %s", file, line,
		v->path.len ? v->path.data : "the config", problem);
	err_key(v->err, "%s", buf_str(&v->path));
	return true;
}

static void expect(struct validator *v, const struct node *value, const char *wanted)
{
	if (report(v, value->file, value->line, "must be %s", wanted))
		err_hint(v->err, "Change the value, or remove the key.");
}

/* Adds the container's member to the path, and returns the length to go back to. */
static size_t enter(struct validator *v, const struct node *container, size_t index)
{
	size_t len = v->path.len;
	const char *name = container->members[index].key;
	if (!name) {
		buf_printf(&v->path, "[%zu]", index);
		return len;
	}
	if (len > 0)
		buf_add_char(&v->path, '.');
	text_escape(&v->path, (struct span){ name, strnlen(name, MAX_SHOWN_NAME) });
	return len;
}

static const char *nearest_name(size_t *distance, const struct key *table, const char *name)
{
	const char *nearest = table->name;
	for (*distance = SIZE_MAX; table->name; table++) {
		size_t here = text_distance(table->name, name);
		if (here < *distance) {
			*distance = here;
			nearest = table->name;
		}
	}
	return nearest;
}

static void check_unknown(struct validator *v, const struct key *section, const char *file,
			  const struct member *member)
{
	size_t distance;
	const char *name = member->key, *nearest = nearest_name(&distance, section->children, name);
	/* Among other programs' keys, only a near miss of ours is a mistake: "sandbx", say. */
	size_t len = strlen(nearest), slack = len < 5 ? 0 : len < 7 || *name != *nearest ? 1 : 2;
	if ((section->flags & KEY_OPEN) && distance > slack)
		return;
	if (!report(v, file, member->line, "is an unknown key; the nearest valid one is '%s'",
		    nearest))
		return;
	if (strchr(name, '.'))
		err_hint(v->err, "Write each part of a dotted name as a nested key.");
	else
		err_hint(v->err, "Rename it to '%s' if that was meant, or remove it.", nearest);
}

static void check_key(struct validator *v, const struct key *key, const struct node *value);

/* In YAML, a heading with nothing under it is null. */
static bool check_object(struct validator *v, const struct node *value)
{
	bool valid = value->kind == NODE_OBJECT || value->kind == NODE_NULL;
	if (!valid)
		expect(v, value, "an object of keys and values");
	return valid;
}

static void check_section(struct validator *v, const struct key *section, const struct node *value)
{
	if (!check_object(v, value))
		return;
	for (size_t i = 0; i < value->count; i++) {
		const struct member *member = &value->members[i];
		const struct key *key = key_find(section->children, member->key);
		size_t len = enter(v, value, i);
		if (key)
			check_key(v, key, member->value);
		else
			check_unknown(v, section, value->file, member);
		buf_truncate(&v->path, len);
	}
	/* A misspelt key says more than the required one that it leaves missing. */
	for (const struct key *key = section->children; key->name && !v->failed; key++)
		if ((key->flags & KEY_REQUIRED) && !node_get(value, key->name) &&
		    report(v, value->file, value->line, "lacks the key '%s'", key->name))
			err_hint(v->err, "Add '%s' to it.", key->name);
}

static void check_variant(struct validator *v, const struct key *key, const struct node *value)
{
	const struct key *variant = key_find(key->children, node_get_text(value, "source"));
	if (variant) {
		check_section(v, variant, value);
		return;
	}
	AUTO_BUF struct buf wanted = { 0 };
	buf_add_str(&wanted, "an object whose source is one of");
	for (variant = key->children; variant->name; variant++)
		buf_printf(&wanted, "%s %s", variant == key->children ? "" : ",", variant->name);
	expect(v, value, wanted.data);
}

static void check_choice(struct validator *v, const struct key *key, const struct node *value)
{
	if (key_choice(key, value->text.data) >= 0 && strlen(value->text.data) == value->text.len)
		return;
	AUTO_BUF struct buf wanted = { 0 };
	buf_add_str(&wanted, "one of");
	for (size_t i = 0; key->choices[i]; i++)
		buf_printf(&wanted, "%s %s", i ? "," : "", key->choices[i]);
	expect(v, value, wanted.data);
}

static bool check_text(struct validator *v, const struct node *value)
{
	bool valid = value->text.data && strlen(value->text.data) == value->text.len;
	if (!valid)
		expect(v, value, value->text.data ? "text without a NUL" : "text");
	return valid;
}

static bool is_blank(const char *text)
{
	return !text[strspn(text, " \t\r\n")];
}

static bool holds_placeholder(const char *text)
{
	while ((text = strstr(text, "${"))) {
		text += 2;
		size_t len = strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
		if (len > 0 && text[len] == '}' && !isdigit((unsigned char)*text))
			return true;
	}
	return false;
}

static bool check_line(struct validator *v, const struct key *key, const struct node *value)
{
	if (!check_text(v, value))
		return false;
	if (!(key->flags & (KEY_STORED | KEY_REQUIRED)))
		return true;
	const char *text = value->text.data, *wanted = NULL;
	text += strspn(text, " \t\r\n");
	if (!*text)
		wanted = "text that is not empty";
	else if (value->text.len >= PATH_MAX || !is_blank(text + strcspn(text, "\r\n")))
		wanted = "one line of under 4096 bytes";
	else if (holds_placeholder(text))
		wanted = "written out, as ${VAR} is not substituted";
	else if (key->type == KEY_PATH && text[0] == '~' && text[1] && text[1] != '/')
		wanted = "written out, as ~user is not expanded";
	else if (key->type == KEY_REMOTE_PATH && !strchr("/\\", *text) &&
		 !text_starts_with(text, "~/"))
		wanted = "an absolute path on the host, or one that starts with ~/";
	if (wanted)
		expect(v, value, wanted);
	return !wanted;
}

bool key_parse_size(uint64_t *bytes, const struct node *value)
{
	static const char units[] = "kmgt";
	double size = value->number;
	if (value->kind == NODE_STRING && isdigit((unsigned char)value->text.data[0])) {
		char *rest;
		size = strtod(value->text.data, &rest);
		rest += *rest == ' ';
		const char *unit = *rest ? strchr(units, tolower((unsigned char)*rest)) : NULL;
		if (unit) {
			size = ldexp(size, 10 * (int)(unit - units + 1));
			rest += 1 + (rest[1] == 'i');
		}
		if (*rest && strcasecmp(rest, "b") != 0)
			return false;
	} else if (value->kind != NODE_NUMBER) {
		return false;
	}
	if (!(size >= 0 && size <= MAX_EXACT))
		return false;
	*bytes = (uint64_t)size;
	return true;
}

static void check_number(struct validator *v, const struct key *key, const struct node *value)
{
	double number = value->number, max = key->max ? (double)key->max : MAX_EXACT;
	bool valid = value->kind == NODE_NUMBER, positive = key->flags & KEY_POSITIVE;
	const char *noun = "a number";
	if (key->type == KEY_SIZE) {
		uint64_t bytes = 0;
		valid = key_parse_size(&bytes, value);
		number = (double)bytes;
		noun = "a size, such as 4096 or \"512k\",";
	} else if (key->type == KEY_INTEGER) {
		valid = valid && number == floor(number);
		noun = "a whole number";
	}
	if (valid && (positive ? number > 0 : number >= 0) && number <= max)
		return;
	AUTO_BUF struct buf wanted = { 0 };
	buf_printf(&wanted, "%s %s", noun, positive ? "above 0" : "from 0");
	if (key->max)
		buf_printf(&wanted, " up to %.0f", max);
	expect(v, value, wanted.data);
}

static void check_script(struct validator *v, const struct node *value)
{
	if (!value->text.data && value->kind != NODE_ARRAY) {
		expect(v, value, "text or a list of lines");
		return;
	}
	size_t size = value->text.data && check_text(v, value) ? value->text.len : 0;
	for (size_t i = 0; i < value->count; i++) {
		size_t len = enter(v, value, i);
		check_text(v, value->members[i].value);
		size += value->members[i].value->text.len + 1;
		buf_truncate(&v->path, len);
	}
	if (size > MAX_ARGUMENT_BYTES)
		expect(v, value, "at most 64 KiB; put a longer script in a file");
}

static void check_variable(struct validator *v, const struct member *member)
{
	const struct node *value = member->value;
	const char *name = member->key, *end = name;
	while (isalnum((unsigned char)*end) || *end == '_')
		end++;
	if (*end || isdigit((unsigned char)*name)) {
		if (report(v, value->file, member->line, "is not a variable's name"))
			err_hint(v->err,
				 "Use letters, digits and _, and do not start with a digit.");
	} else if (strlen(name) + value->text.len > MAX_ARGUMENT_BYTES) {
		expect(v, value, "at most 64 KiB");
	} else if (value->text.data && holds_placeholder(value->text.data)) {
		expect(v, value, "written out, as ${VAR} is not substituted");
	}
}

static void check_texts(struct validator *v, const struct key *key, const struct node *value)
{
	if (key->type == KEY_MAP && !check_object(v, value))
		return;
	if (key->type == KEY_LIST && value->kind != NODE_ARRAY) {
		expect(v, value, "a list");
		return;
	}
	if (key->max && value->count > key->max)
		report(v, value->file, value->line, "has more than %zu items", (size_t)key->max);
	for (size_t i = 0; i < value->count; i++) {
		const struct member *member = &value->members[i];
		size_t len = enter(v, value, i);
		if (member->key && (!*member->key || strchr(member->key, '=')))
			report(v, value->file, member->line, "needs a name, without '='");
		else if (member->key && (key->flags & KEY_VARIABLES))
			check_variable(v, member);
		const char *wanted = check_text(v, member->value) && key->check ?
					     key->check(member->value) :
					     NULL;
		if (wanted)
			expect(v, member->value, wanted);
		buf_truncate(&v->path, len);
	}
}

static void check_secret(struct validator *v, const struct node *value)
{
	if (value->kind == NODE_OBJECT)
		check_variant(v, &secret_ref_key, value);
	else if (value->kind != NODE_STRING || is_blank(value->text.data))
		expect(v, value, "text that is not empty, or a ref: {source, provider, id}");
	else
		check_text(v, value);
}

static void check_value(struct validator *v, const struct key *key, const struct node *value)
{
	switch (key->type) {
	case KEY_SECTION:
		check_section(v, key, value);
		return;
	case KEY_VARIANT:
		check_variant(v, key, value);
		return;
	case KEY_BOOL:
		if (value->kind != NODE_BOOL)
			expect(v, value, "true or false");
		return;
	case KEY_ENUM:
		check_choice(v, key, value);
		return;
	case KEY_NUMBER:
	case KEY_INTEGER:
	case KEY_SIZE:
		check_number(v, key, value);
		return;
	case KEY_LIST:
	case KEY_MAP:
		check_texts(v, key, value);
		return;
	case KEY_SCRIPT:
		check_script(v, value);
		return;
	case KEY_SECRET:
		check_secret(v, value);
		return;
	case KEY_STRING:
	case KEY_PATH:
	case KEY_REMOTE_PATH:
		if (!check_line(v, key, value))
			return;
		break;
	case KEY_ANY:
		break;
	}
	const char *wanted = key->check ? key->check(value) : NULL;
	if (wanted)
		expect(v, value, wanted);
}

static void check_key(struct validator *v, const struct key *key, const struct node *value)
{
	if (!(key->flags & (KEY_BY_NAME | KEY_REPEATED))) {
		check_value(v, key, value);
		return;
	}
	if ((key->flags & KEY_BY_NAME) && !check_object(v, value))
		return;
	if ((key->flags & KEY_REPEATED) && value->kind != NODE_ARRAY && value->kind != NODE_NULL) {
		expect(v, value, "a list");
		return;
	}
	for (size_t i = 0; i < value->count; i++) {
		size_t len = enter(v, value, i);
		check_value(v, key, value->members[i].value);
		buf_truncate(&v->path, len);
	}
}

/* An include can set anything, so a file with one cannot be understood without it. */
static void refuse_includes(struct validator *v, const struct node *value)
{
	for (size_t i = 0; i < value->count; i++) {
		const struct member *member = &value->members[i];
		size_t len = enter(v, value, i);
		if (text_equal(member->key, "$include") &&
		    report(v, value->file, member->line, "is not supported"))
			err_hint(v->err, "Put the included keys in this file.");
		refuse_includes(v, member->value);
		buf_truncate(&v->path, len);
	}
}

int keys_validate(const struct key *key, const struct node *value, struct err *err)
{
	struct validator v = { .err = err };
	refuse_includes(&v, value);
	if (!v.failed)
		check_key(&v, key, value);
	buf_clear(&v.path);
	return v.failed ? -1 : 0;
}
