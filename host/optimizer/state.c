#include "host/optimizer/state.h"

#include "host/base/sized_struct.h"
#include "host/optimizer/trained_tables.h"

#include <inttypes.h>

static embq_status enter(const embq_optimizer *optimizer, embq_scope *scope) {
  return embq_enter(scope, optimizer->lookup->rules.device, EMBQ_OWN_STREAM);
}

/* Only the whole device's wait covers a graph's replays. */
embq_status embq_await_steps(const embq_optimizer *optimizer) {
  embq_communicator *communicator = optimizer->lookup->communicator;
  embq_scope scope;
  EMBQ_TRY(enter(optimizer, &scope));
  if (communicator && scope.backend->is_asynchronous && !embq_memory_is_idle(communicator, &scope))
    return embq_leave(&scope, embq_await_lookups(communicator, &scope));
  return embq_leave(&scope, scope.backend->device->wait());
}

embq_status embq_read_settings(const embq_optimizer *optimizer, embq_step_settings *settings) {
  embq_scope scope;
  EMBQ_TRY(enter(optimizer, &scope));
  return embq_leave(&scope,
                    embq_download(&scope, optimizer->common.settings, sizeof *settings, settings));
}

embq_status embq_write_settings(embq_optimizer *optimizer, int64_t steps, float eps) {
  embq_step_settings settings;
  EMBQ_TRY(embq_read_settings(optimizer, &settings));
  settings.steps = steps;
  settings.eps = optimizer->options.eps = eps;
  embq_scope scope;
  EMBQ_TRY(enter(optimizer, &scope));
  const embq_status status =
      embq_upload(&scope, &settings, sizeof settings, optimizer->common.settings);
  return embq_leave(&scope, status == EMBQ_OK ? embq_upload_shards(optimizer, &scope) : status);
}

embq_region embq_state_extent(const embq_held_shard *held, embq_state_kind kind) {
  const embq_region *place = &held->place;
  return kind == EMBQ_STATE_SUMS ? (embq_region){place->first_row, place->rows, 0, 1}
                                 : embq_some_rows(*place, 0, held->facts->remainder_rows);
}

bool embq_holds_state(const embq_trained_table *trained, embq_state_kind kind,
                      const embq_region *region) {
  int64_t elements = 0;
  for (int64_t index = 0; index < trained->shard_count; index++) {
    const embq_region extent = embq_state_extent(&trained->shards[index], kind);
    embq_region common;
    elements += embq_intersect(&extent, region, &common) ? common.rows * common.columns : 0;
  }
  return elements >= region->rows * region->columns;
}

static void flip_signs(const embq_view *bytes) {
  for (int64_t row = 0; row < bytes->rows; row++) {
    uint8_t *start = embq_view_row(bytes, row);
    for (int64_t column = 0; column < bytes->columns; column++)
      start[column] ^= EMBQ_REMAINDER_ZERO;
  }
}

static embq_status copy_shard(const embq_scope *scope, const embq_held_shard *held,
                              embq_state_kind kind, const embq_region *region, uint8_t *data,
                              int64_t stride, bool writes) {
  const embq_region extent = embq_state_extent(held, kind);
  embq_region common;
  if (!embq_intersect(&extent, region, &common))
    return EMBQ_OK;
  const bool is_sums = kind == EMBQ_STATE_SUMS;
  const int64_t bytes = is_sums ? (int64_t)sizeof(float) : common.columns;
  const int64_t own_stride = is_sums ? bytes : embq_pad_columns((int32_t)extent.columns);
  uint8_t *own = is_sums ? (uint8_t *)held->facts->sums : (uint8_t *)held->facts->remainder;
  own += (common.first_row - extent.first_row) * own_stride + common.first_column -
         extent.first_column;
  data +=
      (common.first_row - region->first_row) * stride + common.first_column - region->first_column;
  const embq_view there = {own, common.rows, bytes, own_stride, EMBQ_DTYPE_U8, scope->device};
  const embq_view here = {data, common.rows, bytes, stride, EMBQ_DTYPE_U8, embq_cpu()};
  if (writes && !is_sums)
    flip_signs(&here);
  const embq_status status = embq_copy_now(scope, writes ? &here : &there, writes ? &there : &here);
  if (!is_sums)
    flip_signs(&here);
  return status;
}

static embq_status copy(const embq_optimizer *optimizer, const embq_trained_table *trained,
                        embq_state_kind kind, const embq_region *region, void *data, int64_t stride,
                        bool writes) {
  embq_scope scope;
  EMBQ_TRY(enter(optimizer, &scope));
  embq_status status = EMBQ_OK;
  for (int64_t index = 0; index < trained->shard_count && status == EMBQ_OK; index++)
    status = copy_shard(&scope, &trained->shards[index], kind, region, data, stride, writes);
  return embq_leave(&scope, status);
}

embq_status embq_read_state(const embq_optimizer *optimizer, const embq_trained_table *trained,
                            embq_state_kind kind, const embq_region *region, void *data,
                            int64_t stride) {
  return copy(optimizer, trained, kind, region, data, stride, false);
}

embq_status embq_write_state(const embq_optimizer *optimizer, const embq_trained_table *trained,
                             embq_state_kind kind, const embq_region *region, void *data,
                             int64_t stride) {
  return copy(optimizer, trained, kind, region, data, stride, true);
}

embq_status embq_check_state(embq_state_kind kind, const embq_region *region, const void *data,
                             int64_t stride, embq_status refusal) {
  for (int64_t row = 0; row < region->rows; row++) {
    const uint8_t *start = (const uint8_t *)data + row * stride;
    const float sum = kind == EMBQ_STATE_SUMS ? embq_load_float(start, 0, EMBQ_DTYPE_F32) : 0;
    if (!(sum >= 0 && embq_is_finite(sum)))
      return EMBQ_FAIL(refusal, "the sum of squares of row %" PRId64 " is %g",
                       region->first_row + row, sum);
    if (kind == EMBQ_STATE_REMAINDER && memchr(start, 0, (size_t)region->columns))
      return EMBQ_FAIL(refusal,
                       "the remainder of row %" PRId64 " has a byte of 0, outside 1 to 255",
                       region->first_row + row);
  }
  return EMBQ_OK;
}

embq_status embq_check_optimizer_list(embq_optimizer *const *optimizers, int64_t count) {
  if (count < 0 || (count > 0) != (optimizers != NULL))
    return EMBQ_FAIL_ARGUMENT("optimizer_count is %" PRId64 ", and optimizers is%s NULL", count,
                              optimizers ? " not" : "");
  for (int64_t index = 0; index < count; index++)
    EMBQ_REQUIRE(optimizers[index]);
  return EMBQ_OK;
}

embq_status embq_find_trained(const embq_optimizer *optimizer, const embq_table *table,
                              embq_trained_table **trained) {
  EMBQ_REQUIRE(optimizer);
  EMBQ_REQUIRE(table);
  *trained = embq_trained_as(optimizer, table);
  return *trained ? EMBQ_OK
                  : EMBQ_FAIL_ARGUMENT("'%s' is not a table of the optimizer's lookup",
                                       embq_table_label(table));
}

embq_status embq_optimizer_get_info(embq_optimizer *optimizer, embq_optimizer_info *info) {
  EMBQ_REQUIRE(optimizer);
  embq_step_settings settings;
  EMBQ_TRY(embq_await_steps(optimizer));
  EMBQ_TRY(embq_read_settings(optimizer, &settings));
  embq_optimizer_info ours = {0,
                              optimizer->options.kind,
                              settings.learning_rate,
                              settings.eps,
                              settings.steps,
                              optimizer->state.bytes,
                              optimizer->lasting.bytes + optimizer->buffers.memory.bytes};
  for (int64_t index = 0; index < optimizer->outgrown_count; index++)
    ours.buffer_bytes += optimizer->outgrown[index].bytes;
  return embq_struct_write(info, &ours, sizeof ours, "info");
}

embq_status embq_optimizer_set_steps(embq_optimizer *optimizer, int64_t steps) {
  EMBQ_REQUIRE(optimizer);
  if (steps < 0 || steps > EMBQ_MOST_STEPS)
    return EMBQ_FAIL_ARGUMENT("an optimizer cannot have taken %" PRId64 " steps", steps);
  EMBQ_TRY(embq_await_steps(optimizer));
  return embq_write_settings(optimizer, steps, optimizer->options.eps);
}

embq_status embq_optimizer_get_table(const embq_optimizer *optimizer, const embq_table *table,
                                     embq_trained_info *info) {
  embq_trained_table *trained;
  EMBQ_TRY(embq_find_trained(optimizer, table, &trained));
  const embq_trained_info ours = {0, trained->seed, trained->remainder_rows};
  return embq_struct_write(info, &ours, sizeof ours, "info");
}

embq_status embq_optimizer_set_seed(embq_optimizer *optimizer, const embq_table *table,
                                    uint64_t seed) {
  embq_trained_table *trained;
  EMBQ_TRY(embq_find_trained(optimizer, table, &trained));
  EMBQ_TRY(embq_await_steps(optimizer));
  embq_scope scope;
  EMBQ_TRY(enter(optimizer, &scope));
  trained->seed = seed;
  return embq_leave(&scope, embq_upload_shards(optimizer, &scope));
}
