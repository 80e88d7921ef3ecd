/* The ssh block as the registry keeps it: a member for each stored row of ssh_keys. */
#include "config/settings.h"

#include "base/text.h"
#include "config/layers.h"

#include <jansson.h>

#define FORMAT_VERSION 1

/* A path may hold any bytes, and a JSON string only UTF-8. */
static json_t *encode_text(const char *text)
{
	if (!text)
		return json_null();
	if (utf8_valid(span_of(text)))
		return json_string(text);
	AUTO_BUF struct buf encoded = { 0 };
	base64_encode(&encoded, span_of(text));
	return json_pack("{ss}", "base64", encoded.data);
}

static bool decode_text(char **out, const json_t *value)
{
	const char *encoded = json_string_value(json_object_get(value, "base64"));
	AUTO_BUF struct buf bytes = { 0 };
	if (encoded && base64_decode(&bytes, span_of(encoded)) == 0)
		*out = buf_take(&bytes);
	else
		*out = xstrdup(json_string_value(value));
	return *out || !value || json_is_null(value);
}

static json_t *encode_list(const struct strv *list)
{
	json_t *items = json_array();
	for (size_t i = 0; i < list->count; i++)
		json_array_append_new(items, encode_text(list->items[i]));
	return items;
}

static void decode_list(struct strv *list, const json_t *items)
{
	for (size_t i = 0; i < json_array_size(items); i++) {
		char *text;
		if (decode_text(&text, json_array_get(items, i)) && text)
			strv_push(list, text);
	}
}

/* A provider's `env` may hold a token, so one that has any is left to the config of the day. */
static json_t *encode_command(const struct secret_provider *provider)
{
	if (!provider->command || provider->env.count > 0)
		return NULL;
	return json_pack("{so so so so sI sI sb}", "command", encode_text(provider->command),
			 "args", encode_list(&provider->args), "passEnv",
			 encode_list(&provider->pass_env), "trustedDirs",
			 encode_list(&provider->trusted_dirs), "timeoutMs",
			 (json_int_t)provider->timeout_ms, "noOutputTimeoutMs",
			 (json_int_t)provider->silence_ms, "jsonOnly", provider->json_only);
}

static void decode_command(struct secret_provider *provider, const json_t *value)
{
	decode_text(&provider->command, json_object_get(value, "command"));
	decode_list(&provider->args, json_object_get(value, "args"));
	decode_list(&provider->pass_env, json_object_get(value, "passEnv"));
	decode_list(&provider->trusted_dirs, json_object_get(value, "trustedDirs"));
	provider->timeout_ms = (uint32_t)json_integer_value(json_object_get(value, "timeoutMs"));
	provider->silence_ms =
		(uint32_t)json_integer_value(json_object_get(value, "noOutputTimeoutMs"));
	provider->json_only = json_is_true(json_object_get(value, "jsonOnly"));
	provider->undefined = !provider->command;
}

static json_t *encode_secret(const struct secret_source *source)
{
	const struct secret_provider *provider = &source->provider;
	if (source->kind == SECRET_UNSET)
		return json_null();
	if (source->kind == SECRET_INLINE)
		return json_pack("{ss}", "source", secret_kind_name(source->kind));
	json_t *allowlist =
		provider->has_allowlist ? encode_list(&provider->allowlist) : json_null();
	return json_pack("{ss ss ss sb so so sb sI so*}", "source", secret_kind_name(source->kind),
			 "provider", provider->name, "id", source->id, "undefined",
			 provider->undefined, "allowlist", allowlist, "path",
			 encode_text(provider->path), "singleValue", provider->single_value,
			 "maxBytes", (json_int_t)provider->max_bytes, "exec",
			 encode_command(provider));
}

static bool decode_secret(struct secret_source *source, json_t *value)
{
	source->kind = secret_kind_named(json_string_value(json_object_get(value, "source")));
	if (source->kind == SECRET_UNSET)
		return !value || json_is_null(value);
	if (source->kind == SECRET_INLINE)
		return true;
	const char *name, *id;
	int undefined, single_value;
	json_int_t max_bytes;
	json_t *allowlist, *path;
	if (json_unpack(value, "{ss ss sb so so sb sI}", "provider", &name, "id", &id, "undefined",
			&undefined, "allowlist", &allowlist, "path", &path, "singleValue",
			&single_value, "maxBytes", &max_bytes) < 0 ||
	    (uint64_t)max_bytes > SECRET_MAX_BYTES)
		return false;
	source->id = xstrdup(id);
	struct secret_provider *provider = &source->provider;
	*provider = (struct secret_provider){
		.name = xstrdup(name),
		.undefined = undefined,
		.has_allowlist = json_is_array(allowlist),
		.single_value = single_value,
		.max_bytes = (uint64_t)max_bytes,
	};
	decode_list(&provider->allowlist, allowlist);
	if (source->kind == SECRET_EXEC)
		decode_command(provider, json_object_get(value, "exec"));
	return decode_text(&provider->path, path) &&
	       (source->kind != SECRET_FILE || undefined || provider->path);
}

char *settings_ssh_to_json(const struct settings *settings)
{
	json_auto_t *block = json_pack("{si}", "version", FORMAT_VERSION);
	for (const struct key *key = ssh_keys; key->name; key++) {
		const void *field = (const char *)settings + key->offset;
		if (!(key->flags & KEY_STORED))
			continue;
		if (key->type == KEY_BOOL)
			json_object_set_new(block, key->name, json_boolean(*(const bool *)field));
		else if (key->type == KEY_ENUM)
			json_object_set_new(block, key->name,
					    json_string(key->choices[*(const unsigned *)field]));
		else if (key->type == KEY_SECRET)
			json_object_set_new(block, key->name, encode_secret(field));
		else if (key_holds_text(key))
			json_object_set_new(block, key->name, encode_text(*(char *const *)field));
	}
	return json_dumps(block, JSON_COMPACT);
}

static bool decode_block(struct settings *stored, json_t *block)
{
	bool valid = true;
	for (const struct key *key = ssh_keys; key->name && valid; key++) {
		void *field = (char *)stored + key->offset;
		json_t *value = json_object_get(block, key->name);
		if (!(key->flags & KEY_STORED))
			continue;
		if (key->type == KEY_BOOL) {
			*(bool *)field = json_is_true(value);
			/* A block from before a key existed lacks it. */
			valid = json_is_boolean(value) ||
				(!value && text_equal(key->fallback, "false"));
		} else if (key->type == KEY_ENUM) {
			int choice = value ? key_choice(key, json_string_value(value) ?: "") : 0;
			*(unsigned *)field = (unsigned)choice;
			valid = choice >= 0;
		} else if (key->type == KEY_SECRET) {
			valid = decode_secret(field, value);
		} else if (key_holds_text(key)) {
			valid = decode_text(field, value);
		}
	}
	return valid && stored->ssh.workspace_root;
}

static void move_unstored_secrets(struct settings *stored, struct settings *present)
{
	for (const struct key *key = ssh_keys; key->name; key++) {
		struct secret_source *to = (void *)((char *)stored + key->offset);
		struct secret_source *from = (void *)((char *)present + key->offset);
		if (key->type == KEY_SECRET && to->kind == SECRET_INLINE) {
			*to = *from;
			*from = (struct secret_source){ 0 };
		} else if (key->type == KEY_SECRET && to->kind == SECRET_EXEC &&
			   to->provider.undefined && from->kind == SECRET_EXEC &&
			   text_equal(to->provider.name, from->provider.name)) {
			struct secret_provider unstored = to->provider;
			to->provider = from->provider;
			from->provider = unstored;
		}
	}
}

int settings_ssh_overlay(struct settings *settings, const char *json, struct err *err)
{
	json_auto_t *block = json_loads(json, 0, NULL);
	json_int_t version = json_integer_value(json_object_get(block, "version"));
	if (version > FORMAT_VERSION)
		return err_set(err, ERR_VERSION,
			       "a newer version stored this sandbox's ssh settings");
	struct settings stored = { 0 };
	if (version < 1 || !decode_block(&stored, block)) {
		layers_clear_target(&stored, ssh_keys);
		err_set(err, ERR_IO, "this sandbox's stored ssh settings are damaged");
		return err_hint(err,
				"Restore the state directory from a backup, or use a new one.");
	}
	move_unstored_secrets(&stored, settings);
	layers_clear_target(settings, ssh_keys);
	settings->ssh = stored.ssh;
	return 0;
}
