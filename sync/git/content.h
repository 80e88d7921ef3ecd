/* Reading an object's content, in bounded memory. */
#pragma once

#include "sync/git/selection.h"

#include <openssl/evp.h>

/* The limit on a packed object, which libgit2 reads only whole. */
#define CONTENT_MAX_BYTES (1024 * MIB)

/* A loose object is read in pieces, and hashed here: OpenSSL is several times as fast. */
struct content {
	git_odb_stream *loose;
	EVP_MD_CTX *sum;
	git_odb_object *whole;
	git_object_t type;
	size_t size;
};

/* Starts zeroed, and is closed after a failure too. */
int content_open(struct content *content, git_odb *odb, const struct selected *item,
		 struct err *err);
/* Returns the next `len` bytes, which lie at `at`, or NULL if the object is not that of `id`. */
const void *content_read(char *spare, const struct content *content, size_t at, size_t len,
			 const git_oid *id);
void content_close(struct content *content);

int content_check_size(git_odb *odb, const struct selected *item, struct err *err);
EVP_MD_CTX *content_start_sha1(struct err *err);
