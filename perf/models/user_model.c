#include "perf/models/user_model.h"

#include "host/base/memory.h"
#include "host/base/sizes.h"
#include "host/cli/planning.h"
#include "host/plugin/names.h"
#include "perf/models/model.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Each is read from the file with its whole block. */
enum { CHECKED_IDS = 2048 };

static int64_t first_id(const perf_user_bags *bags) {
  return cli_offset_at(&bags->parts[CLI_OFFSETS], 0);
}

static int64_t count_ids(const perf_user_bags *bags) {
  const embq_view *offsets = &bags->parts[CLI_OFFSETS];
  return cli_offset_at(offsets, offsets->rows - 1) - first_id(bags);
}

static embq_status read_bags(perf_user *user, int64_t index) {
  const cli_requests *requests = &user->requests;
  const cli_request *request = &requests->items[index];
  perf_user_bags *bags = &user->bags[index];
  EMBQ_TRY(embq_in_stored_table(embq_check_stored_rows(request->table), request->table));
  EMBQ_TRY(cli_requests_read_offsets(requests, index, &bags->buffers[CLI_OFFSETS],
                                     &bags->parts[CLI_OFFSETS]));
  cli_warn_of_unused_ids(request, &bags->parts[CLI_OFFSETS]);
  for (int part = 0; part < CLI_PARTS; part++)
    if (part != CLI_OFFSETS && request->parts[part])
      EMBQ_TRY(embq_buffer_read(&bags->buffers[part], &requests->batch, request->parts[part], 0,
                                request->parts[part]->rows, &bags->parts[part]));
  user->samples = embq_max(user->samples, bags->parts[CLI_OFFSETS].rows - 1);
  return EMBQ_OK;
}

embq_status perf_user_open(perf_user *user, cli_call *call) {
  cli_requests *requests = &user->requests;
  EMBQ_TRY(cli_requests_read_options(requests, call));
  EMBQ_TRY(cli_requests_open(requests, cli_get(call, "--checkpoint"), call));
  EMBQ_TRY_ALLOC(user->bags, embq_alloc_array(requests->file.count, sizeof *user->bags));
  int64_t ids = 0;
  for (int64_t index = 0; index < requests->file.count; index++) {
    EMBQ_TRY(read_bags(user, index));
    ids += user->samples ? count_ids(&user->bags[index]) : 0;
  }
  if (ids == 0)
    return EMBQ_FAIL_ARGUMENT("the batch '%s' has no ids to look up", requests->batch.file.path);
  (void)snprintf(user->case_name, sizeof user->case_name,
                 "user/features%" PRId64 "/bytes%" PRId64 "/ids%" PRId64 "/batch%" PRId64 "/%s",
                 requests->file.count, requests->progress.total, ids, user->samples,
                 plugin_pooling_names[requests->feature.pooling]);
  return EMBQ_OK;
}

void perf_user_close(perf_user *user) {
  for (int64_t index = 0; user->bags && index < user->requests.file.count; index++)
    for (int part = 0; part < CLI_PARTS; part++)
      embq_buffer_free(&user->bags[index].buffers[part]);
  free(user->bags);
  cli_requests_close(&user->requests);
}

static const embq_checkpoint *checkpoint_of(const perf_model *model) {
  return model->trial->rig->user->requests.checkpoint;
}

static embq_status make_part(const perf_model *model, int64_t table, const embq_region *region,
                             const embq_table_options *options, const embq_view *stored,
                             embq_table **part) {
  (void)stored;
  EMBQ_TRY(embq_table_create(part, region->rows, region->columns, options, NULL));
  const embq_load_options load = {sizeof load, .region = region};
  const embq_status status =
      embq_table_load_into(*part, checkpoint_of(model), model->tables[table].name, &load);
  if (status != EMBQ_OK)
    embq_table_free(*part);
  return status;
}

static void fill_bags(const perf_model *model, int32_t rank, int64_t batch, int64_t feature,
                      const perf_bags *bags) {
  (void)rank, (void)batch;
  const perf_user_bags *given = &model->trial->rig->user->bags[feature];
  const embq_view *offsets = &given->parts[CLI_OFFSETS];
  const float *weights = given->parts[CLI_WEIGHTS].data;
  const int64_t first = first_id(given);
  for (int64_t bag = 0; bag <= model->samples; bag++)
    bags->offsets[bag] = cli_offset_at(offsets, embq_min(bag, offsets->rows - 1)) - first;
  for (int64_t at = 0; at < model->features[feature].id_count; at++) {
    bags->ids[at] = cli_offset_at(&given->parts[CLI_INDICES], first + at);
    bags->weights[at] = weights ? weights[first + at] : 1;
  }
}

static embq_status read_row(const perf_model *model, int64_t table, int64_t id, float *values) {
  const embq_plan_table *shape = &model->tables[table];
  const embq_region region = {id, 1, 0, shape->dim};
  const embq_load_options options = {sizeof options, .region = &region};
  embq_table *row;
  EMBQ_TRY(embq_table_load(&row, checkpoint_of(model), shape->name, &options));
  const embq_view view = embq_matrix(values, EMBQ_DTYPE_F32, 1, shape->dim, embq_cpu());
  const embq_status status = embq_table_dequantize(row, 0, &view, NULL);
  embq_table_free(row);
  return status;
}

embq_status perf_model_of_user(perf_model *model, perf_trial *trial) {
  const perf_user *user = trial->rig->user;
  const int64_t count = user->requests.file.count;
  *model = (perf_model){trial,
                        .feature_count = count,
                        user->requests.feature,
                        user->samples,
                        EMBQ_DTYPE_I32,
                        .batch_count = 1,
                        embq_ceil_div(CHECKED_IDS, count),
                        make_part,
                        fill_bags,
                        read_row,
                        NULL};
  EMBQ_TRY_ALLOC(model->tables, perf_arena_array(&trial->arena, count, sizeof *model->tables));
  EMBQ_TRY_ALLOC(model->features, perf_arena_array(&trial->arena, count, sizeof *model->features));
  for (int64_t index = 0; index < count; index++) {
    const cli_request *request = &user->requests.items[index];
    if (index == 0 || request->table != request[-1].table)
      model->tables[model->table_count++] = cli_table_to_plan(request->table, EMBQ_PLACE_AUTO);
    const int64_t ids = count_ids(&user->bags[index]);
    embq_plan_table *table = &model->tables[model->table_count - 1];
    table->features++;
    table->ids_per_bag = fmax(table->ids_per_bag, (double)ids / (double)user->samples);
    model->features[index] = (perf_feature){model->table_count - 1, ids};
    model->is_weighted |= request->parts[CLI_WEIGHTS] != NULL;
    if (request->parts[CLI_INDICES]->dtype == EMBQ_DTYPE_I64)
      model->id_dtype = EMBQ_DTYPE_I64;
  }
  return EMBQ_OK;
}
