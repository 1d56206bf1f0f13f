/* Each rank takes a run of each table's bags, and rank 0 gathers the results and writes them. The
 * ranks agree after every step that can fail on one alone. */
#include "host/cli/commands/lookup_sharded.h"
#include "host/base/interrupt.h"

#include "host/base/memory.h"
#include "host/checkpoint/manifest/blocks.h"
#include "host/checkpoint/manifest/checksums.h"
#include "host/cli/planning.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Leaves room for CUDA's context, NCCL's buffers and the batch. */
#define USABLE_MEMORY 0.9

/* What a process's ranks share. Only the first of them writes to it once they run. */
typedef struct shared_work {
  cli_requests *requests;
  int32_t ranks;
  bool is_launched;
  embq_placement placement;
  embq_wire wire;
  embq_plan *given_plan;
  embq_buffer *offset_buffers; /* these two for each request */
  embq_view *offsets;
  embq_status status; /* of getting this far */
  embq_saved_error error;
} shared_work;

typedef struct rank_work {
  const shared_work *shared;
  embq_communicator *communicator;
  int32_t rank;
  embq_plan *made_plan;
  const embq_plan *plan;
  int64_t *memories; /* these two for each rank */
  int64_t *unknown_keys;
  embq_plan_table *tables;
  cli_server server;
  embq_buffer results; /* its own, and on rank 0 then everyone's */
} rank_work;

/* One rank's part of a request. */
typedef struct share {
  int64_t first_bag;
  int64_t bags;
  int64_t first_id;
  int64_t ids;
  int64_t first_row; /* of the output */
  int64_t rows;
} share;

/* The first and last ranks also take the ids that are in no bag, which give rows of zeros. */
static share share_of(const shared_work *shared, int64_t index, int32_t rank) {
  const embq_view *offsets = &shared->offsets[index];
  const int64_t bags = offsets->rows - 1;
  const int64_t first = bags * rank / shared->ranks;
  const int64_t end = bags * (rank + 1) / shared->ranks;
  const int64_t all_ids = shared->requests->items[index].parts[CLI_INDICES]->rows;
  const int64_t first_id = rank == 0 || bags == 0 ? 0 : cli_offset_at(offsets, first);
  const int64_t end_id = rank == shared->ranks - 1 ? all_ids
                         : bags == 0               ? 0
                                                   : cli_offset_at(offsets, end);
  const bool pooled = shared->requests->feature.pooling != EMBQ_POOLING_NONE;
  return (share){first,
                 end - first,
                 first_id,
                 end_id - first_id,
                 pooled ? first : first_id,
                 pooled ? end - first : end_id - first_id};
}

/* At least one of each. */
static share largest_share(const shared_work *shared, int64_t index) {
  share most = {.bags = 1, .ids = 1, .rows = 1};
  for (int32_t rank = 0; rank < shared->ranks; rank++) {
    const share next = share_of(shared, index, rank);
    most.bags = embq_max(most.bags, next.bags);
    most.ids = embq_max(most.ids, next.ids);
    most.rows = embq_max(most.rows, next.rows);
  }
  return most;
}

static embq_status prepare(shared_work *shared, cli_call *call, bool has_rank_0) {
  cli_requests *requests = shared->requests;
  if (cli_get(call, "--plan"))
    EMBQ_TRY(cli_read_plan(cli_get(call, "--plan"),
                           &(embq_plan_options){sizeof(embq_plan_options), .wire = shared->wire,
                                                .flags = EMBQ_PLAN_SEPARATE_LOOKUPS},
                           &shared->given_plan));
  EMBQ_TRY(cli_requests_open(requests, call->operand, call));
  EMBQ_TRY_ALLOC(shared->offset_buffers,
                 embq_alloc_array(requests->file.count, sizeof(embq_buffer)));
  EMBQ_TRY_ALLOC(shared->offsets, embq_alloc_array(requests->file.count, sizeof(embq_view)));
  for (int64_t index = 0; index < requests->file.count; index++) {
    EMBQ_TRY(cli_requests_read_offsets(requests, index, &shared->offset_buffers[index],
                                       &shared->offsets[index]));
    if (has_rank_0)
      cli_warn_of_unused_ids(&requests->items[index], &shared->offsets[index]);
  }
  return has_rank_0 ? cli_tensor_file_begin(&requests->file, call, requests->checkpoint, NULL)
                    : EMBQ_OK;
}

static embq_status agree(const rank_work *work, embq_status status) {
  return embq_communicator_agree(work->communicator, status);
}

static embq_status survey(rank_work *work) {
  const shared_work *shared = work->shared;
  embq_restore_error(&shared->error);
  EMBQ_TRY(shared->status);
  if (shared->given_plan)
    EMBQ_TRY(cli_check_plan_ranks(shared->given_plan, shared->ranks));
  EMBQ_TRY_ALLOC(work->memories, embq_alloc_array(shared->ranks, sizeof *work->memories));
  EMBQ_TRY_ALLOC(work->unknown_keys, embq_alloc_array(shared->ranks, sizeof *work->unknown_keys));
  EMBQ_TRY_ALLOC(work->tables,
                 embq_alloc_array(shared->requests->file.count, sizeof *work->tables));
  embq_device_info info = {.struct_size = sizeof info};
  const embq_device rows_place = shared->requests->hot_bytes ? embq_cpu() : work->server.device;
  EMBQ_TRY(embq_device_get_info(rows_place, &info));
  const bool shares_memory = rows_place.kind == EMBQ_DEVICE_CPU && !shared->is_launched;
  *work->memories =
      (int64_t)(USABLE_MEMORY * (double)info.memory_bytes) / (shares_memory ? shared->ranks : 1);
  return EMBQ_OK;
}

static embq_status make_plan(rank_work *work) {
  const shared_work *shared = work->shared;
  const cli_requests *requests = shared->requests;
  embq_plan_options options = {sizeof options,
                               shared->ranks,
                               shared->wire,
                               .rank_memory_bytes = work->memories,
                               .flags = EMBQ_PLAN_SEPARATE_LOOKUPS,
                               .device_kind = work->server.device.kind};
  for (int64_t index = 0; index < requests->file.count; index++)
    options.batch = embq_max(options.batch, largest_share(shared, index).bags);
  int64_t count = 0;
  for (int64_t index = 0; index < requests->file.count; index++) {
    const cli_request *request = &requests->items[index];
    if (index == 0 || request->table != request[-1].table)
      work->tables[count++] = cli_table_to_plan(request->table, shared->placement);
    work->tables[count - 1].ids_per_bag +=
        (double)largest_share(shared, index).ids / (double)options.batch;
  }
  EMBQ_TRY(embq_plan_create(&work->made_plan, work->tables, count, &options));
  work->plan = work->made_plan;
  return EMBQ_OK;
}

/* Processes may see different files under one name. */
static embq_status compare_inputs(const rank_work *work) {
  const cli_requests *requests = work->shared->requests;
  EMBQ_TRY(embq_checkpoint_agree(requests->checkpoint, work->communicator));
  uint64_t own = 0;
  EMBQ_TRY(agree(work, embq_hash_file(&requests->batch.file, &own)));
  uint64_t first = own;
  EMBQ_TRY(embq_communicator_broadcast(work->communicator, &first, sizeof first));
  return agree(work, first == own ? EMBQ_OK
                                  : EMBQ_FAIL_ARGUMENT("its batch '%s' differs from that of rank 0",
                                                       requests->batch.file.path));
}

static embq_status find_plan(rank_work *work) {
  const embq_status surveyed = survey(work);
  EMBQ_TRY(agree(work, surveyed));
  EMBQ_TRY(surveyed);
  if (work->shared->is_launched)
    EMBQ_TRY(compare_inputs(work));
  const size_t bytes = sizeof *work->memories;
  EMBQ_TRY(embq_communicator_gather(work->communicator, work->memories, bytes, work->memories));
  EMBQ_TRY(embq_communicator_broadcast(work->communicator, work->memories,
                                       bytes * (size_t)work->shared->ranks));
  work->plan = work->shared->given_plan;
  return agree(work, work->plan ? EMBQ_OK : make_plan(work));
}

static embq_status create_lookup(rank_work *work, int64_t index) {
  const cli_requests *requests = work->shared->requests;
  const share most = largest_share(work->shared, index);
  embq_feature feature = requests->feature;
  feature.table = work->server.table;
  feature.id_capacity = most.ids;
  const embq_lookup_options options = {
      sizeof options,
      requests->lookup_flags |
          (requests->items[index].parts[CLI_WEIGHTS] ? EMBQ_LOOKUP_WEIGHTED : 0),
      work->communicator, work->plan, most.bags};
  embq_lookup_free(work->server.lookup);
  return embq_lookup_create(&work->server.lookup, &feature, 1, &options);
}

static embq_status stage_share(rank_work *work, int64_t index, embq_batch *batch,
                               embq_view *results) {
  const shared_work *shared = work->shared;
  const cli_request *request = &shared->requests->items[index];
  const share own = share_of(shared, index, work->rank);
  embq_buffer *inputs = work->server.inputs;
  EMBQ_TRY(cli_requests_read_part(shared->requests, index, CLI_INDICES, own.first_id, own.ids,
                                  &inputs[CLI_INDICES], &batch->indices));
  if (request->parts[CLI_WEIGHTS])
    EMBQ_TRY(cli_requests_read_part(shared->requests, index, CLI_WEIGHTS, own.first_id, own.ids,
                                    &inputs[CLI_WEIGHTS], &batch->weights));
  batch->offsets = embq_vector(NULL, EMBQ_DTYPE_I64, own.bags + 1, embq_cpu());
  EMBQ_TRY(embq_buffer_back(&inputs[CLI_OFFSETS], &batch->offsets));
  for (int64_t bag = 0; bag <= own.bags; bag++)
    ((int64_t *)batch->offsets.data)[bag] =
        cli_offset_at(&shared->offsets[index], own.first_bag + bag) - own.first_id;
  const int64_t rows = largest_share(shared, index).rows;
  *results = embq_matrix(NULL, EMBQ_DTYPE_F32, rows * (work->rank ? 1 : shared->ranks),
                         request->table->dim, embq_cpu());
  EMBQ_TRY(embq_buffer_back(&work->results, results));
  memset(results->data, 0, (size_t)(rows * results->columns) * sizeof(float));
  return cli_server_stage(&work->server, batch, own.rows, request->table->dim);
}

static embq_status run_share(const rank_work *work, int64_t index, const embq_batch *batch,
                             embq_view results) {
  const embq_status status = embq_lookup_run(work->server.lookup, batch, NULL);
  const embq_saved_error error = embq_save_error();
  embq_faults faults = {.struct_size = sizeof faults};
  const embq_status checked = embq_lookup_check(work->server.lookup, &faults, NULL);
  *work->unknown_keys = faults.unknown_keys;
  if (status != EMBQ_OK)
    embq_restore_error(&error);
  const share own = share_of(work->shared, index, work->rank);
  EMBQ_TRY_AS(status != EMBQ_OK ? status : checked,
              "counting from bag %" PRId64 " and indices[%" PRId64 "]", own.first_bag,
              own.first_id);
  results.rows = own.rows;
  return embq_copy(&batch->output, &results, NULL);
}

static embq_status write_results(const rank_work *work, int64_t index, embq_view results) {
  const shared_work *shared = work->shared;
  cli_requests *requests = shared->requests;
  const int64_t stride = largest_share(shared, index).rows * results.columns;
  for (int32_t rank = 0; rank < shared->ranks && work->rank == 0; rank++) {
    const share next = share_of(shared, index, rank);
    const embq_view rows = embq_matrix((float *)results.data + rank * stride, EMBQ_DTYPE_F32,
                                       next.rows, results.columns, embq_cpu());
    EMBQ_TRY(cli_tensor_file_write(&requests->file, index, next.first_row, &rows));
  }
  return work->rank == 0
             ? cli_advance(&requests->progress, embq_stored_bytes(requests->items[index].table))
             : EMBQ_OK;
}

static embq_status note_unknown_keys(const rank_work *work, const cli_request *request) {
  int64_t *counts = work->unknown_keys;
  if (request->table->mapping.outline.rules.kind == EMBQ_MAPPING_NONE)
    return EMBQ_OK;
  EMBQ_TRY(embq_communicator_gather(work->communicator, counts, sizeof *counts, counts));
  for (int32_t rank = 1; work->rank == 0 && rank < work->shared->ranks; rank++)
    *counts += counts[rank];
  cli_note_unknown_keys(request, work->rank == 0 ? *counts : 0);
  return EMBQ_OK;
}

static embq_status serve(rank_work *work, int64_t index) {
  EMBQ_TRY(create_lookup(work, index));
  embq_batch batch = {.struct_size = sizeof batch};
  embq_view results = {0};
  EMBQ_TRY(agree(work, stage_share(work, index, &batch, &results)));
  EMBQ_TRY(agree(work, run_share(work, index, &batch, results)));
  const size_t bytes =
      (size_t)(largest_share(work->shared, index).rows * results.columns) * sizeof(float);
  EMBQ_TRY(embq_communicator_gather(work->communicator, results.data, bytes, results.data));
  EMBQ_TRY(note_unknown_keys(work, &work->shared->requests->items[index]));
  return agree(work, write_results(work, index, results));
}

/* After the last vote only rank 0 may stop the command, so that every rank's status is true. */
static embq_status finish(const rank_work *work) {
  cli_tensor_file *file = &work->shared->requests->file;
  EMBQ_TRY(agree(work, work->rank == 0 ? embq_file_sync(&file->output.file) : EMBQ_OK));
  EMBQ_TRY(agree(work, embq_check_interrupt_now()));
  const embq_status own = work->rank == 0 ? cli_tensor_file_finish(file) : EMBQ_OK;
  embq_hold_interrupts();
  const embq_status shared = agree(work, own);
  embq_resume_interrupts();
  return work->rank == 0 ? own : shared;
}

static embq_status serve_all(rank_work *work) {
  cli_requests *requests = work->shared->requests;
  EMBQ_TRY(find_plan(work));
  for (int64_t index = 0; index < requests->file.count; index++) {
    const cli_request *asked = &requests->items[index];
    if (index == 0 || asked->table != asked[-1].table)
      EMBQ_TRY(agree(
          work, cli_server_load(&work->server, requests, asked->table, work->plan, work->rank)));
    EMBQ_TRY_AS(serve(work, index), "the batch for '%s'", asked->name);
  }
  return finish(work);
}

static embq_status run_rank(void *context, embq_communicator *communicator) {
  embq_communicator_info info = {.struct_size = sizeof info};
  EMBQ_TRY(embq_communicator_get_info(communicator, &info));
  rank_work work = {context, communicator, info.rank, .server.device = info.device};
  const embq_status status = serve_all(&work);
  cli_server_close(&work.server);
  embq_buffer_free(&work.results);
  embq_plan_free(work.made_plan);
  free(work.memories);
  free(work.unknown_keys);
  free(work.tables);
  return status;
}

embq_status cli_look_up_sharded(cli_requests *requests, const cli_ranks *ranks, cli_call *call) {
  shared_work shared = {requests, ranks->count, .is_launched = !ranks->devices};
  EMBQ_TRY(cli_get_placement(call, &shared.placement));
  EMBQ_TRY(cli_get_wire(call, &shared.wire));
  embq_status status = shared.status = prepare(&shared, call, ranks->launch.rank == 0);
  shared.error = embq_save_error();
  if (status == EMBQ_OK || shared.is_launched) /* other processes must hear of a failure */
    status = cli_ranks_run(ranks, call, run_rank, &shared);
  for (int64_t index = 0; shared.offset_buffers && index < requests->file.count; index++)
    embq_buffer_free(&shared.offset_buffers[index]);
  free(shared.offset_buffers);
  free(shared.offsets);
  embq_plan_free(shared.given_plan);
  return status;
}
