/* A limit means something only if the gather fetches the very rows that the lookup does. */
#include "perf/bench/gpu.h"
#include "perf/models/batches.h"
#include "tests/support/guarded.h"

#include <stdlib.h>

typedef struct staged {
  perf_rig rig;
  perf_trial trial;
  perf_model model;
  perf_placement placement;
  perf_batches batches;
} staged;

static staged *stage(perf_case timed, int32_t rank, int32_t ranks) {
  staged *all = temporary(sizeof *all);
  all->rig = (perf_rig){target, .rank = rank, .ranks = ranks, .seed = 7, .only_checks = true};
  all->trial = (perf_trial){.rig = &all->rig, .timed = timed};
  OK(perf_model_make_up(&all->model, &all->trial));
  OK(perf_place(&all->placement, &all->model));
  OK(perf_batches_make(&all->batches, &all->model, &all->placement));
  return all;
}

static void unstage(staged *all) {
  perf_placement_free(&all->placement);
  perf_arena_free(&all->trial.arena);
}

static const void *fetch(const void *data, int64_t bytes) {
  const embq_view there = embq_vector(data, EMBQ_DTYPE_U8, bytes, target);
  const embq_view here = embq_vector(temporary(bytes), EMBQ_DTYPE_U8, bytes, embq_cpu());
  OK(embq_copy(&there, &here, NULL));
  return here.data;
}

static uint64_t digest_row(const uint8_t *row, int64_t bytes, uint64_t digest) {
  if (target.kind == EMBQ_DEVICE_CUDA) {
    for (int64_t at = 0; at < bytes; at += 4)
      digest ^= *(const uint32_t *)(row + at);
    return digest;
  }
  for (int64_t at = 0; at < bytes; at += 64)
    digest += row[at];
  return digest + row[bytes - 1];
}

/* On a GPU it must also fill an output, and touch no byte past it. */
static uint64_t gather_and_write(perf_gather job, int64_t output_bytes) {
  const int64_t threads = job.block_count * PERF_GATHER_BLOCK_THREADS;
  guarded digests = guard_output(EMBQ_DTYPE_I32, threads, 1, (placement){0});
  guarded outputs[2];
  perf_gpu *gpu;
  OK(perf_gpu_create(&gpu, target, NULL));
  OK(perf_gpu_empty_l2(gpu));
  for (int turn = 0; turn < 2; turn++) { /* a byte that is left alone then differs between them */
    const void *start = memset(temporary(output_bytes), turn, (size_t)output_bytes);
    const embq_view here = embq_vector(start, EMBQ_DTYPE_U8, output_bytes, embq_cpu());
    outputs[turn] = guard_output(EMBQ_DTYPE_U8, output_bytes, 1, (placement){0});
    OK(embq_copy(&here, &outputs[turn].view, NULL));
    job.digests = turn ? NULL : digests.view.data;
    job.output = outputs[turn].view.data;
    job.output_bytes = output_bytes;
    OK(perf_gpu_gather(gpu, &job));
  }
  const void *written = guard_release(&outputs[0]);
  SAME_BYTES(guard_release(&outputs[1]), written, output_bytes);
  perf_gpu_free(gpu);
  const uint32_t *words = guard_release(&digests);
  uint64_t digest = 0;
  for (int64_t thread = 0; thread < threads; thread++)
    digest ^= words[thread];
  return digest;
}

static uint64_t gather(const perf_gather *job, int64_t output_bytes) {
  return target.kind == EMBQ_DEVICE_CPU ? perf_gather_on_cpu(job)
                                        : gather_and_write(*job, output_bytes);
}

/* Works from the ids that the lookups of `senders` are given. */
static uint64_t expected_digest(const staged *own, staged *const senders[2], int64_t batch) {
  uint64_t digest = 0;
  for (int64_t index = 0; index < own->placement.part_count; index++) {
    const perf_part *part = &own->placement.parts[index];
    const int64_t stride = part->stored.columns;
    const uint8_t *rows = fetch(part->stored.data, part->stored.rows * stride);
    for (int32_t rank = 0; rank < 2; rank++) {
      embq_batch given = {0};
      perf_batches_select(&senders[rank]->batches, batch, &given);
      const int32_t *ids = fetch(given.indices.data, 4 * given.indices.rows);
      const int32_t *offsets = fetch(given.offsets.data, 4 * given.offsets.rows);
      const int64_t samples = own->model.samples;
      for (int32_t at = offsets[part->table * samples]; at < offsets[(part->table + 1) * samples];
           at++)
        if ((senders[rank] == own || own->trial.timed.placement > EMBQ_PLACE_REPLICATE) &&
            ids[at] >= part->first_row && ids[at] - part->first_row < part->stored.rows)
          digest = digest_row(rows + (ids[at] - part->first_row) * stride, stride, digest);
    }
  }
  return digest;
}

CONFORMANCE(the_gather_reads_the_rows_that_fall_to_a_rank) {
  for (embq_placement kind = EMBQ_PLACE_REPLICATE; kind <= EMBQ_PLACE_COLUMN; kind++) {
    const perf_case timed = {.format = EMBQ_FORMAT_INT4,
                             .bytes = 64 << 10,
                             .tables = PERF_MLPERF,
                             .samples = 11,
                             .is_ragged = true,
                             .is_sharded = true,
                             .placement = kind};
    staged *const ranks[] = {stage(timed, 0, 2), stage(timed, 1, 2)};
    for (int rank = 0; rank < 2; rank++) {
      const uint64_t digest = gather(&ranks[rank]->batches.gathers[1], rank ? 1002 : 1500006);
      cr_assert(digest != 0 && digest == expected_digest(ranks[rank], ranks, 1), "kind %d", kind);
      cr_assert(digest != gather(&ranks[rank]->batches.gathers[0], 16));
    }
    unstage(ranks[0]);
    unstage(ranks[1]);
  }
}

Test(batches, zipf_ids_favour_a_few_rows_and_ragged_bags_vary) {
  target = embq_cpu();
  int64_t most[2] = {0};
  for (int is_zipf = 0; is_zipf < 2; is_zipf++) {
    staged *all = stage((perf_case){.dim = 56,
                                    .bytes = 64000,
                                    .samples = 501,
                                    .ids_per_bag = 20,
                                    .is_ragged = true,
                                    .is_zipf = is_zipf},
                        0, 1);
    const int32_t *ids = all->batches.ids.data;
    const int32_t *offsets = all->batches.offsets.data;
    int64_t counts[1000] = {0};
    bool has_length[41] = {0};
    cr_assert(all->model.tables->rows == 1000 && offsets[501] == 10020);
    for (int at = 0; at < 10020; at++)
      most[is_zipf] = embq_max(most[is_zipf], ++counts[ids[at]]);
    for (int bag = 0; bag < 501; bag++)
      has_length[offsets[bag + 1] - offsets[bag]] = true;
    cr_assert(has_length[0] && has_length[40]);
    unstage(all);
  }
  /* The first row's share is (1 - 2^-0.05) / (1 - 1001^-0.05), or 11.7%. */
  cr_assert(most[0] < 30 && most[1] > 1050 && most[1] < 1300);
}
