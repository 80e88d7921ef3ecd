#include "sync/git/packing.h"

#include "base/fd.h"
#include "base/wire.h"
#include "sync/git/packed.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <zlib.h>

#define UNNAMED "unnamed"
#define FLUSH_BYTES (256 * KIB)
/* The most that one stored block of a zlib stream holds. */
#define BLOCK_BYTES 0xffffu

struct placed {
	git_oid id;
	uint32_t crc;
	uint64_t offset;
};

struct writer {
	const struct selection *selection;
	bool *is_copied; /* for each of its items */
	int fd;
	EVP_MD_CTX *sum;
	struct buf waiting;
	uint64_t offset;
	struct placed *placed;
	size_t count;
};

static int flush_file(const char *path, struct err *err)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd < 0 || fsync(fd) < 0 ? err_sys(err, "cannot flush %s to disk", path) : 0;
}

/* libgit2 reads an object only whole. */
static int check_size(git_odb *odb, const struct selected *item, struct err *err)
{
	size_t size;
	git_object_t type;
	if (git_odb_read_header(&size, &type, odb, &item->id) < 0)
		return handle_failure(err, "read an object");
	if (size <= PACKING_MAX_OBJECT_BYTES)
		return 0;
	return err_set(err, ERR_LIMIT, "git has a file of over %zu MiB, %s",
		       (size_t)(PACKING_MAX_OBJECT_BYTES / MIB), item->name);
}

int packing_write_tight(const struct selection *selection, const char *folder, struct err *err)
{
	AUTO_GIT(git_odb) *odb = NULL;
	AUTO_GIT(git_packbuilder) *builder = NULL;
	if (selection->wanted_count == 0)
		return 0;
	if (git_repository_odb(&odb, selection->repository) < 0 ||
 git_packbuilder_new(&builder, selection->repository) < 0)
		return handle_failure(err, "start a pack");
	for (size_t i = 0; i < selection->count; i++) {
		const struct selected *item = selection->items[i];
		if (item->wanted && check_size(odb, item, err) < 0)
			return -1;
		if (item->wanted && git_packbuilder_insert(builder, &item->id, item->name) < 0)
			return handle_failure(err, "read an object");
	}
	if (git_packbuilder_write(builder, folder, 0, NULL, NULL) < 0)
		return handle_failure(err, "write a pack");
	AUTO_FREE char *pack = xasprintf("%s/pack-%s.pack", folder, git_packbuilder_name(builder));
	AUTO_FREE char *index = xasprintf("%s/pack-%s.idx", folder, git_packbuilder_name(builder));
	return flush_file(pack, err) < 0 || flush_file(index, err) < 0 ? -1 :
									 flush_file(folder, err);
}

static void writer_clear(struct writer *writer)
{
	fd_drop(&writer->fd);
	EVP_MD_CTX_free(writer->sum);
	buf_clear(&writer->waiting);
	free(writer->placed);
	free(writer->is_copied);
}

static void put(struct writer *writer, const void *data, size_t len)
{
	buf_add(&writer->waiting, data, len);
	if (writer->count > 0) {
		struct placed *present = &writer->placed[writer->count - 1];
		present->crc = (uint32_t)crc32_z(present->crc, data, len);
	}
	writer->offset += len;
}

static int drain(struct writer *writer, struct err *err)
{
	EVP_DigestUpdate(writer->sum, writer->waiting.data, writer->waiting.len);
	if (fd_write_all(writer->fd, writer->waiting.data, writer->waiting.len) < 0)
		return err_sys(err, "cannot write a pack");
	buf_truncate(&writer->waiting, 0);
	return 0;
}

static void put_object_head(struct writer *writer, git_object_t type, size_t size)
{
	uint8_t head[16] = { (uint8_t)((unsigned)type << 4 | (size & 0xf)) };
	size_t len = 1;
	for (size >>= 4; size > 0; size >>= 7) {
		head[len - 1] |= 0x80;
		head[len++] = size & 0x7f;
	}
	put(writer, head, len);
}

/* A zlib stream that compresses nothing: the link does that, several times as fast. */
static int put_stored(struct writer *writer, const uint8_t *data, size_t left, struct err *err)
{
	uint32_t check = htobe32((uint32_t)adler32_z(1, data, left));
	put(writer, "\x78\x01", 2);
	do {
		uint16_t len = (uint16_t)(left < BLOCK_BYTES ? left : BLOCK_BYTES);
		uint16_t lengths[] = { htole16(len), htole16((uint16_t)~len) };
		uint8_t is_last = len == left;
		put(writer, &is_last, 1);
		put(writer, lengths, sizeof(lengths));
		put(writer, data, len);
		data += len;
		left -= len;
		if (writer->waiting.len >= FLUSH_BYTES && drain(writer, err) < 0)
			return -1;
	} while (left > 0);
	put(writer, &check, sizeof(check));
	return 0;
}

static void begin_object(struct writer *writer, const git_oid *id)
{
	*ARRAY_PUSH(writer->placed, writer->count) =
		(struct placed){ .id = *id, .offset = writer->offset };
}

static int put_object(struct writer *writer, git_odb *odb, const struct selected *item,
		      struct err *err)
{
	AUTO_GIT(git_odb_object) *object = NULL;
	if (check_size(odb, item, err) < 0)
		return -1;
	if (git_odb_read(&object, odb, &item->id) < 0)
		return handle_failure(err, "read an object");
	begin_object(writer, &item->id);
	put_object_head(writer, git_odb_object_type(object), git_odb_object_size(object));
	return put_stored(writer, git_odb_object_data(object), git_odb_object_size(object), err);
}

static int copy_object(void *context, size_t item, struct span entry, struct err *err)
{
	struct writer *writer = context;
	writer->is_copied[item] = true;
	begin_object(writer, &writer->selection->items[item]->id);
	for (size_t at = 0; at < entry.len; at += FLUSH_BYTES) {
		put(writer, entry.data + at,
		    entry.len - at < FLUSH_BYTES ? entry.len - at : FLUSH_BYTES);
		if (writer->waiting.len >= FLUSH_BYTES && drain(writer, err) < 0)
			return -1;
	}
	return 0;
}

static int put_pack(git_oid *sum, struct writer *writer, struct err *err)
{
	const struct selection *selection = writer->selection;
	AUTO_GIT(git_odb) *odb = NULL;
	uint32_t head[] = { htobe32(PACKED_VERSION), htobe32((uint32_t)selection->wanted_count) };
	if (git_repository_odb(&odb, selection->repository) < 0)
		return handle_failure(err, "open the objects");
	put(writer, "PACK", 4);
	put(writer, head, sizeof(head));
	if (packed_visit(selection, copy_object, writer, err) < 0)
		return -1;
	for (size_t i = 0; i < selection->count; i++)
		if (selection->items[i]->wanted && !writer->is_copied[i] &&
		    put_object(writer, odb, selection->items[i], err) < 0)
			return -1;
	if (drain(writer, err) < 0)
		return -1;
	EVP_DigestFinal_ex(writer->sum, sum->id, NULL);
	if (fd_write_all(writer->fd, sum->id, GIT_OID_RAWSZ) < 0 || close(fd_take(&writer->fd)) < 0)
		return err_sys(err, "cannot write a pack");
	return 0;
}

static int compare_placed(const void *a, const void *b)
{
	return git_oid_cmp(&((const struct placed *)a)->id, &((const struct placed *)b)->id);
}

static void put_index(struct buf *out, struct placed *placed, size_t count, const git_oid *pack_sum)
{
	AUTO_BUF struct buf large = { 0 };
	qsort(placed, count, sizeof(*placed), compare_placed);
	buf_add_str(out, PACKED_INDEX_MAGIC);
	wire_put_u32(out, PACKED_VERSION);
	for (uint32_t byte = 0, reached = 0; byte <= UINT8_MAX; byte++) {
		while (reached < count && placed[reached].id.id[0] == byte)
			reached++;
		wire_put_u32(out, reached);
	}
	for (size_t i = 0; i < count; i++)
		buf_add(out, placed[i].id.id, GIT_OID_RAWSZ);
	for (size_t i = 0; i < count; i++)
		wire_put_u32(out, placed[i].crc);
	for (size_t i = 0; i < count; i++) {
		bool fits = placed[i].offset < PACKED_LARGE_OFFSET;
		wire_put_u32(out, (uint32_t)(fits ? placed[i].offset :
						    PACKED_LARGE_OFFSET | large.len / sizeof(uint64_t)));
		if (!fits)
			wire_put_u64(&large, placed[i].offset);
	}
	buf_add(out, buf_str(&large), large.len);
	buf_add(out, pack_sum->id, GIT_OID_RAWSZ);
	git_oid sum;
	EVP_Digest(out->data, out->len, sum.id, NULL, EVP_sha1(), NULL);
	buf_add(out, sum.id, GIT_OID_RAWSZ);
}

int packing_write_quick(const struct selection *selection, const char *folder, struct err *err)
{
	if (selection->wanted_count == 0)
		return 0;
	AUTO_FD int dir_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	__attribute__((cleanup(writer_clear))) struct writer writer = {
		.selection = selection,
		.is_copied = xcalloc(selection->count, sizeof(bool)),
		.sum = EVP_MD_CTX_new(),
		.fd = openat(dir_fd, UNNAMED, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444),
	};
	git_oid sum;
	if (writer.fd < 0)
		return err_sys(err, "cannot write a pack in %s", folder);
	if (!writer.sum || !EVP_DigestInit_ex(writer.sum, EVP_sha1(), NULL))
		return err_set(err, ERR_UNSUPPORTED, "OpenSSL offers no SHA-1");
	if (put_pack(&sum, &writer, err) < 0)
		return -1;

	AUTO_BUF struct buf index = { 0 };
	AUTO_FREE char *pack_name = xasprintf("pack-%s.pack", git_oid_tostr_s(&sum));
	AUTO_FREE char *index_name = xasprintf("pack-%s.idx", git_oid_tostr_s(&sum));
	put_index(&index, writer.placed, writer.count, &sum);
	AUTO_FD int fd = openat(dir_fd, index_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	if (fd < 0 || fd_write_all(fd, index.data, index.len) < 0 || close(fd_take(&fd)) < 0 ||
	    renameat(dir_fd, UNNAMED, dir_fd, pack_name) < 0)
		return err_sys(err, "cannot write a pack in %s", folder);
	return 0;
}
