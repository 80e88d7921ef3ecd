#include "broker/bridge/git_download.h"

#include "base/confine.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/stat.h>

#define OBJECTS "objects/"
#define PATHS_PER_REQUEST 2000
#define PACK_INDEX_MAX_BYTES (256 * MIB)
/* Where version 2 of a pack's index has the count of its ids, which follow. */
#define PACK_INDEX_COUNT_AT (8 + 255 * sizeof(uint32_t))

struct download {
	struct git_peer *peer;
	git_odb *known;
	const char *folder;
	int folder_fd;
	struct strv packs;
};

typedef int file_taker(struct download *download, const char *path, struct err *err);

static bool is_known(const struct download *download, const git_oid *id)
{
	return git_odb_exists_ext(download->known, id, GIT_ODB_LOOKUP_NO_REFRESH);
}

static bool is_new_loose_object(const struct download *download, const char *path)
{
	git_oid id;
	if (strlen(path) != GIT_OID_HEXSZ + 1 || path[2] != '/')
		return false;
	AUTO_FREE char *hex = xasprintf("%.2s%s", path, path + 3);
	return git_oid_fromstr(&id, hex) == 0 && !is_known(download, &id);
}

static int take_loose(struct download *download, const char *path, struct err *err)
{
	const char *inner = path + strlen(OBJECTS);
	AUTO_FREE char *parent = path_parent(inner);
	AUTO_FD int dir_fd = confine_make_dirs(download->folder_fd, parent, 0700);
	AUTO_FD int fd = -1;
	struct span piece;
	int more;
	while ((more = git_peer_next(&piece, download->peer, err)) > 0) {
		if (fd < 0)
			fd = confine_open(dir_fd, path_leaf(inner), O_WRONLY | O_CREAT | O_EXCL,
					  0600);
		if (fd < 0 || fd_write_all(fd, piece.data, piece.len) < 0)
			return err_sys(err, "cannot store an object in %s", download->folder);
	}
	return more;
}

static bool lists_only_known(const struct download *download, struct span index)
{
	if (index.len < PACK_INDEX_COUNT_AT)
		return false;
	struct wire wire = wire_over(
		(struct span){ index.data + PACK_INDEX_COUNT_AT, index.len - PACK_INDEX_COUNT_AT });
	for (uint32_t left = wire_u32(&wire); left > 0; left--) {
		git_oid id;
		wire_raw(&wire, id.id, GIT_OID_RAWSZ);
		if (wire.bad || !is_known(download, &id))
			return false;
	}
	return true;
}

/* The sandbox's index only tells whether its pack is worth asking for. */
static int take_index(struct download *download, const char *path, struct err *err)
{
	AUTO_BUF struct buf index = { 0 };
	if (git_peer_receive(&index, download->peer, PACK_INDEX_MAX_BYTES, err) < 0)
		return -1;
	if (index.len > 0 && !lists_only_known(download, buf_span(&index)))
		strv_addf(&download->packs, "%.*s.pack", (int)(strlen(path) - strlen(".idx")),
			  path);
	return 0;
}

static int take_pack(struct download *download, const char *path, struct err *err)
{
	AUTO_GIT(git_indexer) *indexer = NULL;
	AUTO_FREE char *folder = path_join(download->folder, "pack");
	AUTO_FREE char *purpose = xasprintf("read the sandbox's .git/%s", path);
	git_indexer_progress progress = { 0 };
	if (git_indexer_new(&indexer, folder, 0, NULL, NULL) < 0)
		return handle_failure(err, "store a pack");
	struct span piece;
	int more;
	while ((more = git_peer_next(&piece, download->peer, err)) > 0)
		if (git_indexer_append(indexer, piece.data, piece.len, &progress) < 0)
			return handle_failure(err, purpose);
	if (more == 0 && git_indexer_commit(indexer, &progress) < 0)
		return handle_failure(err, purpose);
	return more;
}

static int take_all(struct download *download, const struct strv *paths, file_taker *take,
		    struct err *err)
{
	for (size_t first = 0; first < paths->count; first += PATHS_PER_REQUEST) {
		size_t left = paths->count - first;
		struct strv batch = { paths->items + first,
				      left < PATHS_PER_REQUEST ? left : PATHS_PER_REQUEST };
		if (git_peer_request(download->peer, &batch, err) < 0)
			return -1;
		for (size_t i = 0; i < batch.count; i++)
			if (take(download, batch.items[i], err) < 0)
				return -1;
	}
	return 0;
}

int git_download(struct git_peer *peer, git_odb *known, const char *folder, struct err *err)
{
	AUTO_STRV struct strv all = { 0 }, loose = { 0 }, indexes = { 0 };
	AUTO_FD int folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct download download = { peer, known, folder, folder_fd, { 0 } };
	if (folder_fd < 0 || mkdirat(folder_fd, "pack", 0700) < 0)
		return err_sys(err, "cannot store objects in %s", folder);
	if (git_peer_list(&all, peer, err) < 0)
		return -1;
	for (size_t i = 0; i < all.count; i++) {
		const char *path = all.items[i];
		if (is_new_loose_object(&download, path))
			strv_addf(&loose, OBJECTS "%s", path);
		else if (text_starts_with(path, "pack/") && text_ends_with(path, ".idx"))
			strv_addf(&indexes, OBJECTS "%s", path);
	}
	bool failed = take_all(&download, &loose, take_loose, err) < 0 ||
		      take_all(&download, &indexes, take_index, err) < 0 ||
		      take_all(&download, &download.packs, take_pack, err) < 0;
	strv_clear(&download.packs);
	return failed ? -1 : 0;
}
