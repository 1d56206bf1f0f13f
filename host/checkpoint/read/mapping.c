#include "host/checkpoint/read/mapping.h"

#include "host/table/table.h"

#include <sys/mman.h>
#include <unistd.h>

static const embq_stored_shard *find_holder(const embq_stored_table *stored,
                                            const embq_region *region) {
  for (int64_t index = 0; index < stored->shard_count; index++) {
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
  embq_mapping mapping = {.bytes = (size_t)(lead + bytes + slack), .is_writable = is_writable};
  mapping.start = mmap(NULL, mapping.bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping.start == MAP_FAILED)
    return EMBQ_FAIL_ERRNO("cannot map '%s'", file->path);
  const int sharing = is_writable ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED;
  if (mmap(mapping.start, (size_t)(lead + bytes), PROT_READ | (is_writable ? PROT_WRITE : 0),
           sharing | MAP_FIXED, file->descriptor, offset - lead) == MAP_FAILED) {
    const embq_status status = EMBQ_FAIL_ERRNO("cannot map '%s'", file->path);
    (void)munmap(mapping.start, mapping.bytes);
    return status;
  }
  (void)madvise(mapping.start, mapping.bytes, MADV_RANDOM); /* a row says nothing of the next */
  embq_table_adopt_mapping(dense, mapping, (uint8_t *)mapping.start + lead);
  return EMBQ_OK;
}

embq_status embq_map_table(embq_table *dense, embq_device device, const embq_checkpoint *checkpoint,
                           const embq_stored_table *stored, const embq_region *region,
                           uint64_t flags) {
  if (device.kind != EMBQ_DEVICE_CPU)
    return EMBQ_FAIL_ARGUMENT("only a table on cpu can be mapped, not one on %s",
                              embq_device_to_name(device).text);
  const embq_stored_shard *shard = find_holder(stored, region);
  if (!shard)
    return EMBQ_FAIL_ARGUMENT("%s are not the whole rows of one stored shard, so they cannot be "
                              "mapped; reshard the checkpoint first",
                              embq_region_to_text(region, stored->dim).text);
  if (!(flags & EMBQ_LOAD_UNVERIFIED))
    EMBQ_TRY(embq_checkpoint_verify_region(checkpoint, stored, region));
  const int64_t row_bytes = dense->storage.shape.row_bytes;
  return map_rows(dense, &checkpoint->files[shard->file_index].file,
                  shard->offset + (region->first_row - shard->region.first_row) * row_bytes,
                  region->rows * row_bytes, flags & EMBQ_LOAD_COPY_ON_WRITE);
}
