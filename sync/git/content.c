#include "sync/git/content.h"

int content_check_size(git_odb *odb, const struct selected *item, struct err *err)
{
	size_t size;
	git_object_t type;
	if (git_odb_read_header(&size, &type, odb, &item->id) < 0)
		return handle_failure(err, "read an object");
	if (size <= CONTENT_MAX_BYTES)
		return 0;
	return err_set(err, ERR_LIMIT, "git has a file of over %zu MiB, %s",
		       (size_t)(CONTENT_MAX_BYTES / MIB), item->name);
}

EVP_MD_CTX *content_start_sha1(struct err *err)
{
	EVP_MD_CTX *sum = EVP_MD_CTX_new();
	if (sum && EVP_DigestInit_ex(sum, EVP_sha1(), NULL))
		return sum;
	EVP_MD_CTX_free(sum);
	err_set(err, ERR_UNSUPPORTED, "OpenSSL offers no SHA-1");
	return NULL;
}

void content_close(struct content *content)
{
	git_odb_stream_free(content->loose);
	EVP_MD_CTX_free(content->sum);
	git_odb_object_free(content->whole);
}

int content_open(struct content *content, git_odb *odb, const struct selected *item,
		 struct err *err)
{
	if (git_odb_open_rstream(&content->loose, &content->size, &content->type, odb, &item->id) ==
	    0) {
		AUTO_FREE char *head =
			xasprintf("%s %zu", git_object_type2string(content->type), content->size);
		content->sum = content_start_sha1(err);
		return content->sum && EVP_DigestUpdate(content->sum, head, strlen(head) + 1) ? 0 :
												-1;
	}
	content->loose = NULL;
	if (content_check_size(odb, item, err) < 0)
		return -1;
	if (git_odb_read(&content->whole, odb, &item->id) < 0)
		return handle_failure(err, "read an object");
	content->type = git_odb_object_type(content->whole);
	content->size = git_odb_object_size(content->whole);
	return 0;
}

const void *content_read(char *spare, const struct content *content, size_t at, size_t len,
			 const git_oid *id)
{
	if (content->whole)
		return (const char *)git_odb_object_data(content->whole) + at;
	for (size_t filled = 0; filled < len;) {
		int got = git_odb_stream_read(content->loose, spare + filled, len - filled);
		if (got <= 0)
			return NULL;
		filled += (size_t)got;
	}
	EVP_DigestUpdate(content->sum, spare, len);
	if (at + len < content->size)
		return spare;
	git_oid sum;
	EVP_DigestFinal_ex(content->sum, sum.id, NULL);
	return git_oid_equal(&sum, id) ? spare : NULL;
}
