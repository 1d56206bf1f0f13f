/* Checking dot interactions. */
#include "embq/interaction.h"

#include "embq/lookup.h"
#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/device/scope.h"
#include "host/device/views.h"

#include <inttypes.h>
#include <stdlib.h>

/* With these, no size overflows. */
enum { MOST_FEATURES = 8191, WORKSPACE_ALIGNMENT = 256 };

struct embq_interaction {
  embq_interaction_options options;
  const embq_backend *backend;
  int32_t features;
  int64_t dim;
  void *state; /* the backend's */
};

static embq_status prepare(embq_interaction *interaction, int64_t features, int64_t dim,
                           const embq_interaction_options *options) {
  embq_interaction_options *ours = &interaction->options;
  EMBQ_TRY(embq_struct_read(ours, sizeof *ours, options, "options"));
  ours->device = embq_device_or(ours->device, embq_cpu());
  ours->dtype = ours->dtype ? ours->dtype : EMBQ_DTYPE_F32;
  if ((unsigned)ours->dtype > EMBQ_DTYPE_BF16)
    return EMBQ_FAIL_ARGUMENT("its dtype is %s, and must be F32, F16 or BF16",
                              embq_dtype_name(ours->dtype));
  if (features < 1 || features > MOST_FEATURES || dim < 1 || dim > EMBQ_MAX_DIM)
    return EMBQ_FAIL_ARGUMENT("it takes 1 to %d features of dim 1 to %d, not %" PRId64
                              " of dim %" PRId64,
                              MOST_FEATURES, EMBQ_MAX_DIM, features, dim);
  if (embq_is_meta(ours->device))
    return EMBQ_FAIL_ARGUMENT("meta holds no values to multiply");
  interaction->features = (int32_t)features;
  interaction->dim = dim;
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, ours->device, EMBQ_OWN_STREAM));
  const embq_backend *backend = interaction->backend = scope.backend;
  return embq_leave(&scope, backend->interaction->create(&interaction->state));
}

embq_status embq_interaction_create(embq_interaction **interaction, int64_t features, int64_t dim,
                                    const embq_interaction_options *options) {
  EMBQ_REQUIRE(interaction);
  EMBQ_TRY_ALLOC(*interaction, embq_alloc_array(1, sizeof **interaction));
  const embq_status status = prepare(*interaction, features, dim, options);
  if (status != EMBQ_OK) {
    embq_interaction_free(*interaction);
    *interaction = NULL;
  }
  return embq_in_operation(status, "create interaction", NULL);
}

void embq_interaction_free(embq_interaction *interaction) {
  embq_scope scope;
  if (interaction && interaction->state &&
      embq_enter(&scope, interaction->options.device, EMBQ_OWN_STREAM) == EMBQ_OK) {
    scope.backend->interaction->free(interaction->state);
    (void)embq_leave(&scope, EMBQ_OK);
  }
  free(interaction);
}

embq_status embq_interaction_workspace_size(const embq_interaction *interaction, int64_t samples,
                                            size_t *bytes) {
  EMBQ_REQUIRE(interaction);
  EMBQ_REQUIRE(bytes);
  if (samples < 0 || samples > EMBQ_MAX_BATCH_LENGTH)
    return EMBQ_FAIL_ARGUMENT("a batch has 0 to %d samples, not %" PRId64, EMBQ_MAX_BATCH_LENGTH,
                              samples);
  const embq_backend *backend = interaction->backend;
  const int64_t vector_bytes = interaction->dim * embq_dtype_bytes(interaction->options.dtype);
  *bytes = (size_t)backend->interaction->workspace_size(interaction->features + 1, vector_bytes,
                                                        samples);
  return EMBQ_OK;
}

static embq_status check_matrix(const embq_interaction *interaction, embq_view *view,
                                const char *what, int64_t rows, int64_t columns) {
  EMBQ_TRY(embq_check_view(view, what, EMBQ_ANY_FLOAT, view));
  if (view->dtype != interaction->options.dtype)
    return EMBQ_FAIL_ARGUMENT("%s is %s, but the interaction is %s", what,
                              embq_dtype_name(view->dtype),
                              embq_dtype_name(interaction->options.dtype));
  EMBQ_TRY(embq_check_on(view, what, interaction->options.device, "the interaction"));
  return embq_check_shape(view, what, rows, columns);
}

static embq_status check_batch(const embq_interaction *interaction, embq_interaction_batch *batch) {
  const int64_t samples = batch->dense.rows;
  const int64_t features = interaction->features;
  const int64_t dim = interaction->dim;
  EMBQ_TRY(check_matrix(interaction, &batch->dense, "dense", samples, dim));
  EMBQ_TRY(check_matrix(interaction, &batch->pooled, "pooled", samples, features * dim));
  EMBQ_TRY(check_matrix(interaction, &batch->output, "output", samples,
                        dim + features * (features + 1) / 2));
  EMBQ_TRY(embq_check_apart(&batch->output, "output", &batch->dense, "dense"));
  EMBQ_TRY(embq_check_apart(&batch->output, "output", &batch->pooled, "pooled"));
  size_t needed;
  EMBQ_TRY(embq_interaction_workspace_size(interaction, samples, &needed));
  return embq_check_workspace(batch->workspace, batch->workspace_bytes, (int64_t)needed,
                              WORKSPACE_ALIGNMENT, interaction->options.device);
}

embq_status embq_interaction_run(embq_interaction *interaction, const embq_interaction_batch *batch,
                                 void *stream) {
  EMBQ_REQUIRE(interaction);
  EMBQ_REQUIRE(batch);
  embq_interaction_batch ours;
  EMBQ_TRY_AS(embq_struct_read(&ours, sizeof ours, batch, "batch"), "interaction");
  EMBQ_TRY_AS(check_batch(interaction, &ours), "interaction");
  if (ours.output.rows == 0)
    return EMBQ_OK;
  const embq_interaction_job job = {ours.dense, ours.pooled, ours.output, ours.workspace,
                                    interaction->features + 1};
  embq_scope scope;
  EMBQ_TRY_AS(embq_enter_to_queue(&scope, interaction->options.device, stream), "interaction");
  return embq_in_operation(
      embq_leave(&scope, scope.backend->interaction->run(interaction->state, &job, stream)),
      "interaction", NULL);
}
