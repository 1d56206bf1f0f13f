/* An optimizer's step on a GPU: its scratch memory and its launches. */
#include "cuda/errors.h"
#include "cuda/kernels/step/step_launchers.h"
#include "cuda/lookup/fault_record.h"
#include "cuda/operations.h"

typedef struct carving {
  uint8_t *memory; /* NULL to count only */
  int64_t bytes;
} carving;

static void *carve(carving *from, int64_t count, int64_t item_bytes) {
  const int64_t at = from->bytes;
  from->bytes += embq_round_up(count * item_bytes, 256);
  return from->memory ? from->memory + at : NULL;
}

static embq_cuda_scratch lay_out(const embq_step_sizes *sizes, carving *from) {
  embq_cuda_scratch scratch;
  for (embq_cuda_uses *list = scratch.lists; list < scratch.lists + 2; list++) {
    list->keys = carve(from, sizes->sorted, sizeof *list->keys);
    list->uses = carve(from, sizes->sorted, sizeof *list->uses);
    list->count = carve(from, 1, sizeof *list->count);
  }
  const int64_t bag_tiles = embq_ceil_div(sizes->bag_slots, EMBQ_BLOCK_THREADS);
  scratch.bag_starts = carve(from, bag_tiles * EMBQ_BLOCK_THREADS, sizeof(int32_t));
  scratch.tile_starts = carve(from, bag_tiles, sizeof(int32_t));
  scratch.digit_starts =
      carve(from, sizes->sorted / EMBQ_SORT_TILE + 1, EMBQ_DIGITS * sizeof(int32_t));
  scratch.digit_totals = carve(from, EMBQ_DIGITS, sizeof(int32_t));
  scratch.chunks = carve(from, sizes->uses / EMBQ_CHUNK_USES,
                         embq_pad_columns(sizes->dim) * (int64_t)sizeof(float));
  return scratch;
}

static embq_cuda_scratch scratch_of(const embq_step_job *job) {
  return lay_out(&job->sizes, &(carving){job->scratch, 0});
}

int64_t embq_cuda_step_scratch_bytes(const embq_step_sizes *sizes) {
  carving counted = {0};
  (void)lay_out(sizes, &counted);
  return counted.bytes;
}

embq_status embq_cuda_load_step_kernels(void) {
  cudaError_t (*const loads[])(void) = {embq_load_settings_kernels, embq_load_gradient_kernels,
                                        embq_load_listing_kernels, embq_load_sort_kernels,
                                        embq_load_update_kernels};
  for (int index = 0; index < EMBQ_COUNT_OF(loads); index++)
    EMBQ_TRY_CUDA(loads[index](), "load the optimizer's kernels");
  return EMBQ_OK;
}

embq_status embq_cuda_set_rate(const embq_step_job *job, float learning_rate, void *stream) {
  return embq_cuda_status(embq_launch_set_rate(job, learning_rate, stream),
                          "set the learning rate");
}

embq_status embq_cuda_fold(void *state, const embq_step_job *job, const embq_expand_job *expansion,
                           const embq_lookup_job *batch, embq_fault_report *seen, void *stream) {
  (void)seen;
  const embq_cuda_scratch scratch = scratch_of(job);
  return embq_cuda_status(
      embq_launch_fold(job, expansion, batch, &scratch, embq_cuda_fault_record(state), stream),
      "add up the gradients of shared bags");
}

embq_status embq_cuda_spread(const embq_step_job *job, const embq_lookup_job *batch, void *stream) {
  return embq_cuda_status(embq_launch_spread(job, batch, stream), "spread the gradient");
}

embq_status embq_cuda_seal(const embq_arrival_job *job, void *stream) {
  return embq_cuda_status(embq_launch_seal(job, stream), "mark the messages");
}

embq_status embq_cuda_confirm(const embq_arrival_job *job, void *stream) {
  return embq_cuda_status(embq_launch_confirm(job, stream), "confirm the messages");
}

embq_status embq_cuda_group(void *state, const embq_step_job *job, const embq_lookup_job *ids,
                            embq_fault_report *seen, void *stream) {
  (void)seen;
  const embq_cuda_scratch scratch = scratch_of(job);
  const embq_fault_record faults = embq_cuda_fault_record(state);
  if (job->source_count == 0)
    return EMBQ_OK;
  EMBQ_TRY_CUDA(embq_launch_list_uses(job, ids, &scratch, faults, stream), "list the uses");
  EMBQ_TRY_CUDA(embq_launch_sort(&scratch, job->sizes.uses, job->key_count, stream),
                "sort the uses");
  return embq_cuda_status(embq_launch_add_chunks(job, &scratch, stream), "add up the uses");
}

static embq_status update_classes(void *state, const embq_step_job *job, bool only_measures,
                                  void *stream) {
  const embq_cuda_scratch scratch = scratch_of(job);
  for (const embq_shard_class *shards = job->classes; shards < job->classes + job->class_count;
       shards++)
    if (shards->is_cut || !only_measures)
      EMBQ_TRY_CUDA(embq_launch_update(job, shards, &scratch, only_measures,
                                       embq_cuda_fault_record(state), stream),
                    "update the rows");
  return EMBQ_OK;
}

embq_status embq_cuda_measure(void *state, const embq_step_job *job, void *stream) {
  return update_classes(state, job, true, stream);
}

embq_status embq_cuda_update(void *state, const embq_step_job *job, embq_fault_report *seen,
                             void *stream) {
  (void)seen;
  EMBQ_TRY(update_classes(state, job, false, stream));
  return embq_cuda_status(embq_launch_end_step(job, embq_cuda_fault_record(state), stream),
                          "count the step");
}

embq_status embq_cuda_draw(const embq_draw_job *job, void *stream) {
  return embq_cuda_status(embq_launch_draw(job, stream), "draw the values");
}
