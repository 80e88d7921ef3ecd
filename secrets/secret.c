#include "secrets/secret.h"

void secret_set(struct secret *secret, struct span bytes)
{
	/* The bytes may be a part of the old content. */
	char *copy = xmemdup(bytes.data, bytes.len);
	secret_clear(secret);
	*secret = (struct secret){ copy, bytes.len };
}

void secret_clear(struct secret *secret)
{
	if (secret->data)
		explicit_bzero(secret->data, secret->len);
	free(secret->data);
	*secret = (struct secret){ 0 };
}
