#include "sync/pack.h"

#include <zstd.h>

#define FAST_LEVEL 1

struct pack_writer {
	pack_sink *sink;
	void *context;
	ZSTD_CCtx *zstd;
	struct buf plain; /* not yet compressed */
	char compressed[ZSTD_COMPRESSBOUND(PACK_PIECE_MAX)];
};

struct pack_writer *pack_writer_new(pack_sink *sink, void *context)
{
	struct pack_writer *writer = xcalloc(1, sizeof(*writer));
	writer->sink = sink;
	writer->context = context;
	writer->zstd = ZSTD_createCCtx();
	if (!writer->zstd)
		abort();
	ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_compressionLevel, FAST_LEVEL);
	ZSTD_CCtx_setParameter(writer->zstd, ZSTD_c_checksumFlag, 1);
	wire_put_u32(&writer->plain, PACK_MAGIC);
	wire_put_u32(&writer->plain, PACK_VERSION);
	return writer;
}

void pack_writer_free(struct pack_writer *writer)
{
	ZSTD_freeCCtx(writer->zstd);
	buf_clear(&writer->plain);
	free(writer);
}

static int compress_plain(struct pack_writer *writer, ZSTD_EndDirective directive, struct err *err)
{
	ZSTD_inBuffer in = { writer->plain.data, writer->plain.len, 0 };
	size_t unflushed;
	do {
		ZSTD_outBuffer out = { writer->compressed, sizeof(writer->compressed), 0 };
		unflushed = ZSTD_compressStream2(writer->zstd, &out, &in, directive);
		if (ZSTD_isError(unflushed))
			return err_set(err, ERR_INTERNAL, "cannot compress: %s",
				       ZSTD_getErrorName(unflushed));
		struct span compressed = { writer->compressed, out.pos };
		if (out.pos > 0 && writer->sink(writer->context, compressed, err) < 0)
			return -1;
	} while (in.pos < in.size || (directive == ZSTD_e_end && unflushed > 0));
	buf_truncate(&writer->plain, 0);
	return 0;
}

int pack_write_piece(struct pack_writer *writer, struct span piece, struct err *err)
{
	wire_put_bytes(&writer->plain, piece);
	return writer->plain.len < PACK_PIECE_MAX ? 0 :
						    compress_plain(writer, ZSTD_e_continue, err);
}

int pack_write_entry(struct pack_writer *writer, const struct entry *entry, struct err *err)
{
	AUTO_BUF struct buf record = { 0 };
	entry_put(&record, entry);
	return pack_write_piece(writer, buf_span(&record), err);
}

int pack_write_end(struct pack_writer *writer, struct err *err)
{
	wire_put_bytes(&writer->plain, span_of(""));
	return compress_plain(writer, ZSTD_e_end, err);
}
