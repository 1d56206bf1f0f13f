/* The lookups' kernels, as the C side of the backend sees them. */
#ifndef EMBQ_CUDA_KERNELS_LOOKUP_LOOKUP_LAUNCHERS_H
#define EMBQ_CUDA_KERNELS_LOOKUP_LOOKUP_LAUNCHERS_H

#include "cuda/kernels/launchers.h"
#include "host/backend/exchange_job.h"
#include "host/backend/resolve_job.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  EMBQ_MAX_SLICE_LANES = 32,
  /* A lookup with no pooling keeps a word of workspace for each block that checks its offsets. */
  EMBQ_MAX_CHECK_BLOCKS = EMBQ_BLOCK_THREADS,
  /* The general kernel gives a bag of this many ids to a whole block. */
  EMBQ_LONG_BAG_IDS = 512,
  /* The narrow kernel has this many threads for each of the others' one. */
  EMBQ_LANE_RUNS = EMBQ_LANE_ELEMENTS / EMBQ_RUN_COLUMNS
};

/* The pooling kernels. All take the same units, and give the same bits and faults for any batch. */
typedef enum embq_pool_path {
  EMBQ_POOL_GENERAL,
  EMBQ_POOL_SHORT,  /* for bags of a few ids */
  EMBQ_POOL_NARROW, /* for a batch that would leave most of the GPU idle */
  EMBQ_POOL_PATHS
} embq_pool_path;

/* Some consecutive units, whose formats are all trellis ones or none, and the kernel for them. */
typedef struct embq_pool_launch {
  embq_pool_path path;
  bool is_trellis;
  int32_t first_unit;
  int32_t unit_count;
} embq_pool_launch;

typedef struct embq_cuda_feature {
  embq_cuda_table table;
  /* Where there is no padding id these are -1, which is skipped anyway. That spares the main loop
   * a flag. The narrow one is for int32 ids, and there is none if it does not fit them. */
  int64_t padding_id;
  int32_t narrow_padding_id;
  uint32_t narrow_rows; /* those that an int32 id can name */
  int32_t first_bag;    /* embq_set_place sets this, first_column and row_step */
  int32_t weights_offset;
  uint32_t first_column;
  uint32_t row_step;
  embq_pooling pooling;
  embq_dtype output_dtype; /* NONE for the job's */
  int32_t index;           /* for its faults, and its place in an uneven batch */
  bool has_padding_id;
  bool has_narrow_padding_id;
} embq_cuda_feature;

/* What one row of a pooling kernel's grid works on: a slice of a feature's lanes, for a part of
 * the samples. A block pools `bags_per_block` bags. A grid row has a block for every
 * EMBQ_BLOCK_THREADS samples, so a slice takes several rows, but their number does not depend on
 * the batch, and so the units can be made once. */
typedef struct embq_pool_unit {
  embq_cuda_feature feature;
  int32_t first_lane;
  int32_t slice_lanes;
  int32_t bags_per_block __attribute__((aligned(16))); /* one load takes this and the rest */
  int32_t part;
  uint32_t lanes_reciprocal; /* thread / slice_lanes is thread * lanes_reciprocal >> 16 */
  int32_t most_bags;
} embq_pool_unit;

EMBQ_SCALAR void embq_set_place(embq_pool_unit *unit, const embq_feature_place *place) {
  unit->feature.first_bag = place->first_bag;
  unit->most_bags = place->most_bags;
  unit->feature.first_column = place->first_column;
  unit->feature.row_step = place->row_step;
}

/* In device memory, where atomics are fast. */
typedef struct embq_fault_counters {
  embq_atomic64 bad_ids;
  embq_atomic64 bad_bags;
  embq_atomic64 dropped_bags;
  embq_atomic64 wire_overflows;
  embq_atomic64 unknown_keys;
  embq_atomic64 kept_rows;
  uint32_t is_cut_off; /* for good */
  uint32_t claimed;    /* by the thread that writes the example */
} embq_fault_counters;

/* In mapped pinned memory, which the host reads without waiting. */
typedef struct embq_fault_mailbox {
  uint32_t published; /* set once `example` is whole */
  embq_fault example;
  embq_fault_report taken; /* what embq_launch_take_faults found */
} embq_fault_mailbox;

typedef struct embq_fault_record {
  embq_fault_counters *counters;
  embq_fault_mailbox *mailbox;
  bool tolerate_bad_ids;
} embq_fault_record;

/* `units` and `features` lie on the device. */
cudaError_t embq_launch_pool(const embq_pool_launch *launch, const embq_lookup_job *job,
                             const embq_pool_unit *units, embq_fault_record faults,
                             cudaStream_t stream);
/* It takes one launch for a job with no offsets, and two for any other. */
cudaError_t embq_launch_gather(const embq_lookup_job *job, const embq_cuda_feature *features,
                               int32_t lanes, embq_fault_record faults, cudaStream_t stream);
/* Copies the listed features' units, with their new places, to job->workspace. */
cudaError_t embq_launch_place(const embq_lookup_job *job, const embq_place_list *list,
                              const embq_pool_unit *units, int32_t unit_count, cudaStream_t stream);
cudaError_t embq_launch_expand(const embq_expand_job *job, embq_fault_record faults,
                               cudaStream_t stream);
cudaError_t embq_launch_take_faults(embq_fault_record faults, cudaStream_t stream);

/* It takes one launch for a batch with no offsets, and two for any other. */
cudaError_t embq_launch_resolve(const embq_resolve_job *job, const embq_lookup_job *batch,
                                embq_fault_record faults, cudaStream_t stream);
cudaError_t embq_launch_patch(const embq_map_block *blocks, const int64_t *targets, int64_t count,
                              embq_map_block *image, cudaStream_t stream);

/* It takes two launches if any route is compacted. */
cudaError_t embq_launch_pack(const embq_exchange_job *job, const embq_lookup_job *batch,
                             embq_fault_record faults, cudaStream_t stream);
cudaError_t embq_launch_trim(const embq_lookup_job *owned, embq_pool_unit *units,
                             int32_t unit_count, cudaStream_t stream);
cudaError_t embq_launch_encode(const embq_exchange_job *job, cudaStream_t stream);
cudaError_t embq_launch_assemble(const embq_exchange_job *job, const embq_lookup_job *batch,
                                 embq_fault_record faults, cudaStream_t stream);

/* CUDA loads a kernel at its first use, which allocates and may wait. These do so ahead of time. */
cudaError_t embq_load_pool_kernels(bool trellis);
cudaError_t embq_load_gather_kernels(void);
cudaError_t embq_load_uneven_kernels(void);
cudaError_t embq_load_fault_kernel(void);
cudaError_t embq_load_resolve_kernels(void);
cudaError_t embq_load_pack_kernels(void);
cudaError_t embq_load_encode_kernel(void);
cudaError_t embq_load_assemble_kernels(void);

#ifdef __cplusplus
}
#endif
#endif
