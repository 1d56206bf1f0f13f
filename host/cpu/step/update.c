/* Dealing a step's touched rows to threads, and deciding which of them can be stored. */
#include "host/base/error.h"
#include "host/base/float_mode.h"
#include "host/cpu/faults.h"
#include "host/cpu/operations.h"
#include "host/cpu/step/scratch.h"
#include "host/threads/thread_pool.h"

typedef struct update_call {
  embq_cpu_lookup *lookup;
  const embq_step_job *job;
  embq_step_scratch scratch;
  embq_fault_report *report;
  int32_t first_use;
  int64_t pieces;
  bool only_measures;
} update_call;

/* A row belongs to the piece that has its first use. */
static int32_t start_of_piece(const update_call *call, int64_t piece) {
  const embq_sorted_uses *sorted = call->scratch.sorted;
  const int32_t at =
      call->first_use + (int32_t)((sorted->count - call->first_use) * piece / call->pieces);
  return at == call->first_use ? at : embq_end_of_row(sorted->list.keys, at - 1, sorted->count);
}

/* Takes rows from *next on. The block is empty at the end. */
static void list_block(const update_call *call, embq_row_block *block, int32_t *next, int32_t end) {
  const uint32_t *keys = call->scratch.sorted->list.keys;
  block->count = 0;
  if (*next == end)
    return;
  const embq_trained_shard *shard = block->shard =
      embq_shard_of_key(call->job->shards, call->job->shard_count, keys[*next]);
  const int64_t row_floats = embq_scratch_row_floats(shard->dim);
  const int64_t most = embq_min(embq_max(EMBQ_BLOCK_FLOATS / row_floats, 1), EMBQ_BLOCK_ROWS);
  int32_t at = *next;
  int32_t count = 0;
  for (; count < most && at < end && keys[at] < shard->end_key; count++) {
    embq_touched_row *touched = &block->rows[count];
    touched->row = keys[at] - shard->first_key;
    touched->first_use = at;
    touched->end_use = at = embq_end_of_row(keys, at, end);
    touched->values = block->spare + (count + 1) * row_floats;
    touched->sum_of_squares = 0;
  }
  block->count = count;
  *next = at;
}

static int32_t first_use_of(const update_call *call, const embq_trained_shard *shard) {
  const embq_sorted_uses *sorted = call->scratch.sorted;
  return embq_first_use(sorted->list.keys, 0, sorted->count, shard->first_key);
}

static void note_ranges(const update_call *call, const embq_row_block *block) {
  const int32_t first_use = first_use_of(call, block->shard);
  for (const embq_touched_row *touched = block->rows; touched < block->rows + block->count;
       touched++)
    block->shard->own_ranges[touched->first_use - first_use] = touched->range;
}

static void note_kept_row(const update_call *call, const embq_trained_shard *shard, int64_t row,
                          embq_fault_report *report) {
  embq_fault_report one = {.kept_rows = 1};
  if (!call->job->tolerates_bad_gradients)
    one.example = embq_gradient_fault(shard, row);
  if (shard->first_column == 0)
    embq_merge_report(report, &one);
}

/* Leaves only the rows that can be stored, and stores their sums of squares. */
static void accept_rows(const update_call *call, embq_row_block *block, embq_fault_report *report) {
  const embq_trained_shard *shard = block->shard;
  const int32_t first_use = shard->ranges ? first_use_of(call, shard) : 0;
  block->step_key = embq_step_key(shard->seed, (uint64_t)call->job->settings->steps);
  int32_t accepted = 0;
  for (embq_touched_row *touched = block->rows; touched < block->rows + block->count; touched++) {
    const embq_range range =
        shard->ranges ? embq_shared_range(shard, touched->first_use - first_use) : touched->range;
    if (!embq_fit_trained_row(shard->shape.encoding, range, &touched->quantizer) ||
        !embq_is_finite(touched->sum_of_squares)) {
      note_kept_row(call, shard, touched->row, report);
      continue;
    }
    if (shard->sums)
      shard->sums[touched->row] = touched->sum_of_squares;
    if (touched != &block->rows[accepted++])
      block->rows[accepted - 1] = *touched;
  }
  block->count = accepted;
}

static void update_pieces(void *context, int64_t begin, int64_t end) {
  const update_call *call = context;
  const embq_cpu_kernels *kernels = call->lookup->kernels;
  embq_fault_report report = {0};
  const embq_float_mode mode = embq_float_mode_enter();
  embq_row_block blocks[2];
  blocks[0] = blocks[1] =
      (embq_row_block){call->job, .uses = call->scratch.sorted->list.uses,
                       .spare = call->scratch.values + begin * call->scratch.piece_floats};
  int32_t next = start_of_piece(call, begin);
  const int32_t end_use = start_of_piece(call, end);
  list_block(call, &blocks[0], &next, end_use);
  for (int turn = 0; blocks[turn].count > 0; turn = 1 - turn) {
    embq_row_block *block = &blocks[turn];
    list_block(call, &blocks[1 - turn], &next, end_use);
    kernels->propose_rows(block, &blocks[1 - turn]);
    if (call->only_measures) {
      note_ranges(call, block);
    } else {
      accept_rows(call, block, &report);
      kernels->store_rows(block, &blocks[1 - turn]);
    }
  }
  embq_float_mode_leave(mode);
  embq_hand_in(call->lookup, call->report, &report);
}

static embq_status run(update_call *call) {
  enum { PASSES = 4 }; /* over each element, in the time that a lookup takes for one */
  const int64_t uses = call->scratch.sorted->count - call->first_use;
  call->pieces =
      embq_min(embq_ceil_div(uses * call->job->sizes.dim * PASSES, EMBQ_CPU_GRAIN_ELEMENTS),
               EMBQ_STEP_PIECES);
  return embq_parallel_for(call->pieces, 1, update_pieces, call);
}

embq_status embq_cpu_measure(void *state, const embq_step_job *job, void *stream) {
  (void)stream;
  embq_fault_report none = {0};
  update_call call = {state, job, embq_lay_out_scratch(&job->sizes, job->scratch), &none,
                      .only_measures = true};
  const embq_shard_class *first_cut = job->classes;
  while (!first_cut->is_cut)
    first_cut++;
  call.first_use = first_use_of(&call, &job->shards[first_cut->first_shard]);
  return run(&call);
}

embq_status embq_cpu_update(void *state, const embq_step_job *job, embq_fault_report *seen,
                            void *stream) {
  (void)stream;
  embq_fault_report report = {0};
  update_call call = {state, job, embq_lay_out_scratch(&job->sizes, job->scratch),
                      .report = &report};
  EMBQ_TRY(run(&call));
  job->settings->steps++;
  embq_keep_report(state, seen, &report);
  return EMBQ_OK;
}

int64_t embq_cpu_step_scratch_bytes(const embq_step_sizes *sizes) {
  return embq_lay_out_scratch(sizes, NULL).bytes;
}

embq_status embq_cpu_set_rate(const embq_step_job *job, float learning_rate, void *stream) {
  (void)stream;
  job->settings->learning_rate = learning_rate;
  for (int32_t rank = 0; rank < job->ranks; rank++)
    *job->sent_rates[rank] = learning_rate;
  return EMBQ_OK;
}

embq_status embq_cpu_seal(const embq_arrival_job *job, void *stream) {
  (void)stream;
  for (int32_t index = job->received; index < job->count; index++)
    *job->marks[index] = embq_mark_of(*job->exchanges);
  return EMBQ_OK;
}

embq_status embq_cpu_confirm(const embq_arrival_job *job, void *stream) {
  (void)stream;
  const uint64_t exchange = (*job->exchanges)++;
  for (int32_t index = 0; index < job->received; index++)
    if (*job->marks[index] != embq_mark_of(exchange))
      return EMBQ_FAIL(EMBQ_ERROR_PEER, EMBQ_OUT_OF_STEP);
  return EMBQ_OK;
}
