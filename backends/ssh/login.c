#include "backends/ssh/login.h"

void login_clear(struct login *login)
{
	free(login->command);
	strv_clear(&login->known_hosts_files);
	free(login->known_hosts_label);
	free(login->identity_file);
	free(login->certificate_file);
	free(login->agent_socket);
	strv_clear(&login->default_keys);
	free(login->proxy_command);
	secret_clear(&login->passphrase);
	*login = (struct login){ 0 };
}

void login_put(struct buf *out, const struct login *login)
{
	AUTO_FREE char *target = target_format(&login->target);
	wire_put_str(out, target);
	wire_put_str(out, login->command);
	wire_put_u8(out, login->strict);
	wire_put_strv(out, &login->known_hosts_files);
	wire_put_str(out, login->known_hosts_label);
	wire_put_str(out, login->identity_file);
	wire_put_str(out, login->certificate_file);
	wire_put_str(out, login->agent_socket);
	wire_put_strv(out, &login->default_keys);
	wire_put_str(out, login->proxy_command);
	/* Last, so that no growing of the buffer leaves a copy behind. */
	wire_put_str(out, login->passphrase.data);
}

static char *optional_str(struct wire *wire)
{
	const char *text = wire_str(wire);
	return *text ? xstrdup(text) : NULL;
}

int login_get(struct login *login, struct wire *wire, struct err *err)
{
	const char *target = wire_str(wire);
	login->command = xstrdup(wire_str(wire));
	login->strict = wire_u8(wire);
	wire_strv(wire, &login->known_hosts_files);
	login->known_hosts_label = xstrdup(wire_str(wire));
	login->identity_file = optional_str(wire);
	login->certificate_file = optional_str(wire);
	login->agent_socket = optional_str(wire);
	wire_strv(wire, &login->default_keys);
	login->proxy_command = optional_str(wire);
	const char *passphrase = wire_str(wire);
	if (*passphrase)
		secret_set(&login->passphrase, span_of(passphrase));
	if (wire_finish(wire, "a login request", err) < 0)
		return -1;
	return target_parse(&login->target, target, err);
}
