/* A sharded lookup's own steps on the CPU. host/backend/exchange_job.h describes them. */
#include "host/base/error.h"
#include "host/base/float_mode.h"
#include "host/base/sizes.h"
#include "host/cpu/faults.h"
#include "host/cpu/operations.h"
#include "host/format/portable.h"
#include "host/threads/thread_pool.h"

#include <stdlib.h>

enum { PANEL_COLUMNS = 256, TILE_ROWS = 32 };

typedef struct exchange_call {
  embq_cpu_lookup *lookup;
  const embq_exchange_job *job;
  const embq_lookup_job *batch;
  embq_fault_report *report;
  const int32_t *owning_bags; /* with no pooling and bad bags */
} exchange_call;

/* `place` is the bag's among the feature's ids. It returns the request's new length. */
static int32_t pack_bag(const exchange_call *call, const embq_route *route, int32_t sample,
                        embq_bag bag, int32_t place, int32_t length, embq_fault_report *report) {
  const embq_lookup_job *batch = call->batch;
  const bool keeps_all = !embq_is_compacted(route);
  for (int64_t position = bag.begin; position < bag.end; position++, place++) {
    const int64_t id = embq_index_at(batch->ids, batch->wide_ids, position);
    embq_id_kind kind;
    const int32_t row = route->ids[length] = embq_localize_id(route, id, &kind);
    if (route->weights)
      route->weights[length] = batch->weights ? batch->weights[position] : 1;
    if (route->places)
      route->places[place] = row >= 0 ? length : -1;
    length += keeps_all | (row >= 0);
    if (kind == EMBQ_ID_BAD)
      embq_note_bad_id(
          call->lookup, report,
          embq_id_fault(route->feature, call->job->pooled ? sample : -1, (int32_t)position, id));
  }
  return length;
}

static void drop_bag(const embq_route *route, int32_t sample, int64_t place,
                     embq_fault_report *report) {
  for (; route->places && place < route->capacity; place++)
    route->places[place] = -1;
  embq_merge_report(report, &(embq_fault_report){.dropped_bags = 1,
                                                 .example = embq_capacity_fault(route, sample)});
}

static void pack_route(const exchange_call *call, const embq_route *route,
                       embq_fault_report *report) {
  const embq_lookup_job *batch = call->batch;
  int64_t used = 0;
  int32_t length = 0;
  route->offsets[0] = route->first_position;
  const int32_t first_bag = embq_first_bag_of(batch, route->feature);
  const int32_t bags = embq_bag_count_of(batch, route->feature);
  for (int32_t sample = 0; sample < route->bags; sample++) {
    embq_bag bag = sample < bags ? embq_bag_at(batch, first_bag + sample) : (embq_bag){0, 0};
    if (!embq_bag_is_valid(batch, bag)) {
      embq_note_bad_bag(report, embq_bag_fault(batch, route->feature, sample, bag));
      bag = (embq_bag){0, 0};
    }
    const int64_t end = used + bag.end - bag.begin;
    const int32_t before = length;
    if (end <= route->capacity)
      length = pack_bag(call, route, sample, bag, (int32_t)used, length, report);
    else if (end > used)
      drop_bag(route, sample, used, report);
    if (route->counts)
      route->counts[sample] = length - before;
    used = end;
    route->offsets[sample + 1] =
        route->places ? (int32_t)embq_min(used, route->capacity) : route->first_position + length;
  }
  if (route->places)
    memset(route->ids + length, 0xff, (size_t)(route->capacity - length) * sizeof *route->ids);
}

static void pack_routes(void *context, int64_t begin, int64_t end) {
  const exchange_call *call = context;
  for (const embq_route *route = call->job->routes + begin; begin < end; begin++, route++) {
    embq_fault_report report = {0};
    pack_route(call, route, &report);
    if (route->reports_faults)
      embq_hand_in(call->lookup, call->report, &report);
  }
}

embq_status embq_cpu_pack(void *state, const embq_exchange_job *job, const embq_lookup_job *batch,
                          embq_fault_report *seen, void *stream) {
  (void)stream;
  embq_fault_report report = {0};
  exchange_call call = {state, job, batch, &report, NULL};
  const int64_t route_elements =
      8 * (job->bags + batch->id_count / job->feature_count + INT64_C(1));
  EMBQ_TRY(embq_parallel_for(job->route_count, EMBQ_CPU_GRAIN_ELEMENTS / route_elements,
                             pack_routes, &call));
  *job->met_bad_bag = report.bad_bags > 0;
  embq_keep_report(state, seen, &report);
  return EMBQ_OK;
}

embq_status embq_cpu_trim(void *owned_state, const embq_lookup_job *owned, void *stream) {
  (void)stream;
  const embq_lookup_spec *spec = ((embq_cpu_lookup *)owned_state)->spec;
  for (embq_feature_spec *slot = spec->features; slot < spec->features + spec->feature_count;
       slot++)
    slot->place.most_bags = embq_ids_in_slot(owned, slot->place.first_bag);
  return EMBQ_OK;
}

static int32_t used_rows(const embq_encoded_slot *slot) {
  const embq_lookup_job list = {.ids = slot->ids, .samples = slot->rows};
  return slot->ids ? embq_ids_in_slot(&list, 0) : slot->rows;
}

static embq_row_shape shape_of(embq_format format, int32_t columns) {
  embq_row_shape shape;
  (void)embq_make_row_shape(format, columns, &shape);
  return shape;
}

/* A row that int8 cannot hold gets a NaN for its scale, which its receiver reports. */
static void quantize_slot(const embq_cpu_kernels *kernels, const embq_encoded_slot *slot) {
  const int32_t rows = used_rows(slot);
  const embq_row_shape shape = shape_of(slot->format, slot->columns);
  const embq_view values = {(void *)slot->source,      rows,           slot->columns,
                            slot->source_stride_bytes, EMBQ_DTYPE_F32, embq_cpu()};
  const embq_view target = {slot->target,  rows,      shape.row_bytes, slot->target_stride_bytes,
                            EMBQ_DTYPE_U8, embq_cpu()};
  const embq_row_view row_view = embq_view_rows(shape, EMBQ_LAYOUT_PACKED, &target);
  for (int64_t row = 0; row < rows; row++)
    if ((row = kernels->quantize(&values, NULL, &row_view, row, rows)) < rows)
      embq_row_finish(&row_view, row, (embq_params){NAN, 0});
    else
      break;
}

static void encode_slots(void *context, int64_t begin, int64_t end) {
  const exchange_call *call = context;
  const embq_cpu_kernels *kernels = call->lookup->kernels;
  const embq_float_mode mode = embq_float_mode_enter();
  for (const embq_encoded_slot *slot = call->job->slots + begin; begin < end; begin++, slot++) {
    const embq_row_shape floats = embq_float_row_shape(slot->columns);
    if (slot->format == EMBQ_FORMAT_INT8)
      quantize_slot(kernels, slot);
    else
      for (int64_t row = 0, rows = used_rows(slot); row < rows; row++)
        kernels->decode_row(&floats, slot->source + row * slot->source_stride_bytes,
                            embq_dtype_of_floats(slot->format),
                            slot->target + row * slot->target_stride_bytes);
  }
  embq_float_mode_leave(mode);
}

embq_status embq_cpu_encode(void *state, const embq_exchange_job *job, void *stream) {
  (void)stream;
  exchange_call call = {state, job, .batch = NULL};
  return embq_parallel_for(job->slot_count,
                           EMBQ_CPU_GRAIN_ELEMENTS / job->slot_rows / job->slots->columns,
                           encode_slots, &call);
}

static void note_overflows(const exchange_call *call, const embq_route *route, int32_t index,
                           const embq_row_shape *shape, embq_fault_report *report) {
  const uint8_t *row = embq_result_row(route, index);
  int64_t overflows = 0;
  if (embq_is_affine(shape->encoding))
    overflows = embq_is_finite(embq_load_float(row + shape->code_bytes, 0, EMBQ_DTYPE_F32))
                    ? 0
                    : shape->dim;
  else if (!embq_values_are_finite(row, shape))
    for (int32_t column = 0; column < shape->dim; column++)
      overflows += !embq_is_finite(embq_load_float(row, column, shape->encoding.stored_dtype));
  if (overflows > 0)
    embq_merge_report(report, &(embq_fault_report){.wire_overflows = overflows,
                                                   .example = embq_wire_fault(
                                                       route, call->job->pooled ? index : -1)});
}

/* Partial results are fp32. */
static void combine_panel(const exchange_call *call, const embq_segment *segment, int32_t index,
                          int32_t first_column, uint8_t *output) {
  const embq_row_shape shape =
      embq_float_row_shape((int32_t)embq_min(PANEL_COLUMNS, segment->columns - first_column));
  float total[PANEL_COLUMNS];
  memset(total, 0, (size_t)shape.row_bytes);
  int32_t counted = 0;
  bool has_any = false;
  for (int32_t next = 0; next < segment->route_count; next++) {
    const embq_route *route = &call->job->routes[segment->first_route + next];
    const int32_t count = embq_result_count(call->job, route, index);
    if (!embq_result_matters(call->job, segment, count))
      continue;
    const float *part = (const float *)embq_result_row(route, index) + first_column;
    for (int32_t column = 0; column < shape.dim; column++)
      total[column] =
          has_any ? embq_combine(segment->pooling, total[column], part[column]) : part[column];
    counted += count;
    has_any = true;
  }
  for (int32_t column = 0; column < shape.dim; column++)
    total[column] = embq_pool_finish(segment->pooling, total[column], counted);
  const embq_dtype dtype = call->batch->output_dtype;
  call->lookup->kernels->decode_row(&shape, (uint8_t *)total, dtype,
                                    output + (int64_t)first_column * embq_float_bytes(dtype));
}

static void decode_result(const exchange_call *call, const embq_route *route, int32_t index,
                          const embq_row_shape *shape, uint8_t *output, embq_fault_report *report) {
  call->lookup->kernels->decode_row(shape, embq_result_row(route, index), call->batch->output_dtype,
                                    output);
  if (route->result_format != EMBQ_FORMAT_FP32)
    note_overflows(call, route, index, shape, report);
}

/* At most one of the segment's routes has the id's row. */
static void assemble_unpooled(const exchange_call *call, const embq_segment *segment, int32_t place,
                              int64_t position, embq_fault_report *report) {
  uint8_t *output = embq_segment_output(call->batch, segment, position);
  const embq_route *route = &call->job->routes[segment->first_route];
  const embq_route *end = route + segment->route_count;
  while (route < end && embq_result_count(call->job, route, place) == 0)
    route++;
  if (route == end) {
    memset(output, 0, (size_t)segment->columns * embq_float_bytes(call->batch->output_dtype));
    return;
  }
  const embq_row_shape shape = shape_of(route->result_format, segment->columns);
  decode_result(call, route, place, &shape, output, report);
}

static void assemble_id(const exchange_call *call, int64_t position, embq_fault_report *report) {
  const embq_exchange_job *job = call->job;
  const embq_lookup_job *batch = call->batch;
  int32_t bag = call->owning_bags ? call->owning_bags[position] : -1;
  int32_t feature = bag < 0 ? -1 : embq_feature_of_bag(batch, bag);
  if (!call->owning_bags && (feature = embq_feature_of_position(batch, position)) >= 0)
    bag = embq_first_bag_of(batch, feature);
  /* An id in no bag is past the capacity of feature 0, which gives zeros. */
  const int32_t *segments = job->first_segments + embq_max(feature, 0);
  const int32_t place =
      feature < 0 ? INT32_MAX : embq_place_in_request(job, batch, feature, bag, position);
  for (int32_t index = segments[0]; index < segments[1]; index++)
    assemble_unpooled(call, &job->segments[index], place, position, report);
}

/* Each segment's results lie together, so a few rows of each are read at a time. */
static void assemble_tile(const exchange_call *call, int64_t begin, int64_t end,
                          embq_fault_report *report) {
  for (int32_t index = 0; index < call->job->segment_count; index++) {
    const embq_segment *segment = &call->job->segments[index];
    const int64_t last = embq_min(end, embq_bag_count_of(call->batch, segment->feature));
    const embq_route *route = &call->job->routes[segment->first_route];
    const embq_row_shape shape = shape_of(route->result_format, segment->columns);
    for (int32_t row = (int32_t)begin; row < last; row++) {
      uint8_t *output = embq_segment_output(call->batch, segment, row);
      if (!route->counts)
        decode_result(call, route, row, &shape, output, report);
      for (int32_t column = 0; route->counts && column < shape.dim; column += PANEL_COLUMNS)
        combine_panel(call, segment, row, column, output);
    }
  }
}

static void assemble_rows(void *context, int64_t begin, int64_t end) {
  const exchange_call *call = context;
  embq_fault_report report = {0};
  const embq_float_mode mode = embq_float_mode_enter();
  if (call->job->pooled)
    for (int64_t row = begin; row < end; row += TILE_ROWS)
      assemble_tile(call, row, embq_min(row + TILE_ROWS, end), &report);
  else
    for (int64_t row = begin; row < end; row++)
      assemble_id(call, row, &report);
  embq_float_mode_leave(mode);
  embq_hand_in(call->lookup, call->report, &report);
}

embq_status embq_cpu_assemble(void *state, const embq_exchange_job *job,
                              const embq_lookup_job *batch, embq_fault_report *seen, void *stream) {
  (void)stream;
  int32_t *owning_bags = NULL;
  if (!job->pooled && *job->met_bad_bag)
    EMBQ_TRY(embq_list_owning_bags(batch, &owning_bags));
  embq_fault_report report = {0};
  exchange_call call = {state, job, batch, &report, owning_bags};
  const embq_segment *last = &job->segments[job->segment_count - 1];
  const int64_t row_bytes = ((int64_t)last->feature_column + last->first_column + last->columns) *
                            embq_float_bytes(batch->output_dtype);
  const embq_status status =
      embq_parallel_for(job->pooled ? batch->samples : batch->id_count,
                        EMBQ_CPU_GRAIN_ELEMENTS / row_bytes, assemble_rows, &call);
  free(owning_bags);
  EMBQ_TRY(status);
  embq_keep_report(state, seen, &report);
  return EMBQ_OK;
}
