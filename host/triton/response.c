#include "host/triton/response.h"

#include <string.h>

embq_status triton_outputs_create(triton_outputs *outputs, const triton_features *features) {
  TRY_CALLOC(outputs->buffers, features->count + 1);
  TRY_CALLOC(outputs->next_rows, features->count);
  return EMBQ_OK;
}

void triton_outputs_free(triton_outputs *outputs) {
  free(outputs->buffers);
  free(outputs->next_rows);
}

static int64_t rows_of(const triton_request *request, const triton_features *features,
                       int64_t feature) {
  return feature < features->pooled_count ? request->samples : triton_ids_of(request, feature);
}

static embq_status add_output(triton_outputs *outputs, const triton_rank *rank,
                              const triton_request *request, const char *name) {
  const triton_features *features = &rank->settings->features;
  if (strcmp(name, TRITON_VERSION) == 0)
    return triton_add_output(request->response, name, TRITON_INT64, (int64_t[]){1, 1}, 2,
                             embq_cpu(), &outputs->buffers[features->count]);
  const json_t *found = json_object_get(features->outputs, name);
  if (!found)
    return FAIL_ARGUMENT("embq gives no output '%s'", name);
  const int64_t feature = json_integer_value(found);
  const int64_t shape[] = {1, rows_of(request, features, feature),
                           triton_output_columns(features, feature)};
  return triton_add_output(request->response, name, TRITON_FP32, shape, 3, rank->device,
                           &outputs->buffers[feature]);
}

/* Triton lists the outputs by name, but a client that asks for them all expects `pooled` first and
 * the version last. */
static int turn_of(const char *name) {
  return strcmp(name, TRITON_POOLED) == 0 ? 0 : strcmp(name, TRITON_VERSION) == 0 ? 2 : 1;
}

static embq_status open_response(triton_outputs *outputs, const triton_rank *rank,
                                 triton_request *request) {
  memset(outputs->buffers, 0,
         (size_t)(rank->settings->features.count + 1) * sizeof *outputs->buffers);
  TRY_TRITON(TRITONBACKEND_ResponseNew(&request->response, request->handle));
  uint32_t count;
  TRY_TRITON(TRITONBACKEND_RequestOutputCount(request->handle, &count));
  for (int turn = 0; turn <= turn_of(TRITON_VERSION); turn++) {
    for (uint32_t index = 0; index < count; index++) {
      const char *name;
      TRY_TRITON(TRITONBACKEND_RequestOutputName(request->handle, index, &name));
      if (turn_of(name) == turn)
        TRY(add_output(outputs, rank, request, name));
    }
  }
  return EMBQ_OK;
}

/* The features of a group that begin an output end here. */
static int64_t end_of_outputs(const triton_group *group) {
  return group->is_pooled ? group->first + 1 : group->end;
}

void triton_borrow_outputs(triton_outputs *outputs, triton_rank *rank) {
  const triton_features *features = &rank->settings->features;
  if (rank->status == EMBQ_OK)
    triton_rank_note_fault(rank, open_response(outputs, rank, *rank->merged.members));
  for (int64_t index = 0; rank->status == EMBQ_OK && index < features->group_count; index++) {
    const triton_group *group = &features->groups[index];
    const embq_view *buffer = &outputs->buffers[group->first];
    if (end_of_outputs(group) == group->first + 1 && buffer->data &&
        (uintptr_t)buffer->data % sizeof(float) == 0 &&
        triton_same_device(buffer->device, rank->device))
      rank->batches[index].output.data = buffer->data;
  }
}

/* Every request moves the rows on, even one whose response has failed. */
static embq_status copy_group(triton_outputs *outputs, const triton_rank *rank, int64_t index,
                              int64_t member, embq_status status) {
  const triton_features *features = &rank->settings->features;
  const triton_group *group = &features->groups[index];
  const float *results = rank->batches[index].output.data;
  for (int64_t feature = group->first; feature < end_of_outputs(group); feature++) {
    int64_t *row = &outputs->next_rows[feature];
    *row = member == 0 ? 0 : *row;
    const embq_view *buffer = &outputs->buffers[feature];
    if (status == EMBQ_OK && buffer->rows > 0 && buffer->data != results)
      status =
          triton_fill_output(buffer, results + *row * group->columns, rank->device, rank->stream);
    *row += rows_of(rank->merged.members[member], features, feature);
    results += group->is_pooled ? 0 : rank->merged.id_counts[feature] * group->columns;
  }
  return status;
}

embq_status triton_fill_response(triton_outputs *outputs, const triton_rank *rank, int64_t member,
                                 int64_t version) {
  const triton_features *features = &rank->settings->features;
  triton_request *request = rank->merged.members[member];
  embq_status status = request->response ? EMBQ_OK : open_response(outputs, rank, request);
  for (int64_t group = 0; group < features->group_count; group++)
    status = copy_group(outputs, rank, group, member, status);
  TRY(status);
  if (outputs->buffers[features->count].data)
    TRY(triton_fill_output(&outputs->buffers[features->count], &version, embq_cpu(), NULL));
  return triton_adopt_error(
      TRITONBACKEND_ResponseSetIntParameter(request->response, TRITON_VERSION, version));
}
