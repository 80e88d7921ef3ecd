/*
 * The sync index. The input is a batch of records, which is given its checksum, and then the
 * file's damaged end. What loads has plain paths only, and loads the same after being saved.
 */
#include "sync/index.h"
#include "base/path.h"
#include "tests/fuzz/fuzz.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

static struct digest load_and_save(int dir_fd)
{
	struct replica replica;
	struct index index;
	struct err err;
	AUTO_BUF struct buf path = { 0 };
	replica_init(&replica, -1, &(struct replica_hooks){ 0 });
	REQUIRE(index_load(&index, &replica, dir_fd, &err) == 1);
	for (struct item *item = replica.root; (item = replica_next(item, replica.root));) {
		REQUIRE(path_is_plain(item_path(&path, item)));
		REQUIRE(kind_syncs(item->base.kind) && kind_syncs(item->now.kind));
		item->flags |= ITEM_UNSAVED;
	}
	struct digest sum = replica_base_sum(&replica);
	REQUIRE(index_save(&index, &replica, &err) == 0);
	struct digest tidied = replica_base_sum(&replica);
	REQUIRE(digest_equal(&sum, &tidied));
	index_close(&index);
	replica_clear(&replica);
	return sum;
}

static void fuzz(struct span input)
{
	struct span batch = take_part(&input, '\xfe');
	AUTO_BUF struct buf file = { 0 };
	buf_add_str(&file, "SBIX");
	wire_put_u32(&file, 1);
	wire_put_u32(&file, (uint32_t)batch.len);
	wire_put_u64(&file, XXH3_64bits(batch.data, batch.len));
	buf_add(&file, batch.data, batch.len);
	buf_add(&file, input.data, input.len);
	write_scratch(INDEX_FILE, buf_span(&file));

	struct digest first = load_and_save(scratch_folder());
	struct digest second = load_and_save(scratch_folder());
	REQUIRE(digest_equal(&first, &second));
}
