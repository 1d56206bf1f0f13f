#include "host/checkpoint/read/mapped_files.h"

#include "host/base/memory.h"
#include "host/base/wording.h"
#include "host/checkpoint/read/delta_rows.h"
#include "host/table/table.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static const embq_stored_shard *find_holder(const embq_stored_table *stored,
                                            const embq_region *region) {
  const embq_span near =
      embq_tiles_near(stored->shards, stored->shard_count, sizeof *stored->shards, region);
  for (int64_t index = near.first; index < near.end; index++) {
    const embq_stored_shard *shard = &stored->shards[index];
    embq_region common;
    if (embq_intersect(&shard->region, region, &common) && embq_same_region(&common, region) &&
        shard->region.columns == region->columns)
      return shard;
  }
  return NULL;
}

/* Lookups read a little past the last row, and a page past the file's end would fault. So the file
 * is mapped over the start of a longer run of zeros. */
static embq_status map_rows(embq_table *dense, const embq_file *file, int64_t offset, int64_t bytes,
                            bool is_writable) {
  const int64_t lead = offset % getpagesize();
  const int64_t slack = embq_cpu_backend.device->layout(dense->storage.shape).trailing_bytes;
  embq_mapped_pages pages = {.bytes = (size_t)(lead + bytes + slack), .is_writable = is_writable};
  pages.start = mmap(NULL, pages.bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages.start == MAP_FAILED)
    return EMBQ_FAIL_ERRNO("cannot map '%s'", file->path);
  const int sharing = is_writable ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED;
  if (mmap(pages.start, (size_t)(lead + bytes), PROT_READ | (is_writable ? PROT_WRITE : 0),
           sharing | MAP_FIXED, file->descriptor, offset - lead) == MAP_FAILED) {
    const embq_status status = EMBQ_FAIL_ERRNO("cannot map '%s'", file->path);
    (void)munmap(pages.start, pages.bytes);
    return status;
  }
  (void)madvise(pages.start, pages.bytes, MADV_RANDOM); /* a row says nothing of the next */
  embq_table_adopt_pages(dense, pages, (uint8_t *)pages.start + lead);
  return EMBQ_OK;
}

embq_status embq_map_table(embq_table *dense, embq_device device, const embq_checkpoint *checkpoint,
                           const embq_stored_table *stored, const embq_region *region,
                           uint64_t flags) {
  if (device.kind != EMBQ_DEVICE_CPU)
    return EMBQ_FAIL_ARGUMENT("only a table on cpu can be mapped, not one on %s",
                              embq_device_to_name(device).text);
  if (dense->hot_bytes)
    return embq_refuse_hot_rows();
  const embq_stored_shard *shard = find_holder(stored, region);
  if (!shard)
    return EMBQ_FAIL_ARGUMENT(
        "%s %s, so they cannot be mapped; first store it by row, or by the same plan, with %s",
        embq_region_to_text(region, stored->dim).text,
        stored->shard_count > 0 && stored->shards->region.columns < region->columns
            ? "are stored in column shards"
            : "are not the whole rows of one stored shard",
        embq_worded("embq_checkpoint_reshard", "'embq reshard'", "embq.reshard"));
  if (!(flags & EMBQ_LOAD_UNVERIFIED))
    EMBQ_TRY(embq_checkpoint_verify_region(checkpoint, stored, region));
  const int64_t row_bytes = dense->storage.shape.row_bytes;
  const bool is_writable = flags & EMBQ_LOAD_COPY_ON_WRITE;
  EMBQ_TRY(map_rows(dense, &checkpoint->files[shard->file_index].file,
                    shard->offset + (region->first_row - shard->region.first_row) * row_bytes,
                    region->rows * row_bytes, is_writable || stored->changed_bands));
  /* The pages that deltas change become this process's own. */
  dense->pages.is_writable = is_writable;
  return embq_apply_deltas(checkpoint, stored, region, dense->storage.memory);
}

static embq_status list_row_shards(embq_shard *shards, int64_t *count,
                                   const embq_stored_table *stored, const embq_region *region,
                                   const char *name) {
  const embq_table_options options = {
      .format = stored->format, .device = embq_meta(), .name = name, .home = embq_cpu()};
  for (int64_t index = 0; index < stored->shard_count; index++) {
    embq_region common;
    if (!embq_intersect(&stored->shards[index].region, region, &common))
      continue;
    if (common.columns != stored->dim) {
      while (*count > 0)
        embq_table_free(shards[--*count].table);
      break;
    }
    shards[*count].first_row = common.first_row - region->first_row;
    EMBQ_TRY(embq_new_dense(&shards[*count].table, common.rows, stored->dim, &options, NULL));
    ++*count;
  }
  return EMBQ_OK;
}

embq_status embq_outline_row_shards(embq_table **table, const embq_stored_table *stored,
                                    const embq_region *region, const char *name) {
  *table = NULL;
  if (stored->is_meta || embq_end_row(region) > stored->rows)
    return EMBQ_OK;
  embq_shard *shards;
  EMBQ_TRY_ALLOC(shards, embq_alloc_array(stored->shard_count, sizeof *shards));
  int64_t count = 0;
  embq_status status = list_row_shards(shards, &count, stored, region, name);
  if (status == EMBQ_OK && count > 1)
    status = embq_table_join(table, shards, count, name);
  while (count > 0)
    embq_table_free(shards[--count].table);
  free(shards);
  return status;
}
