#include "host/model/plan_create.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/device/scope.h"
#include "host/plan/planner.h"

static int64_t bytes_on_cpu(embq_row_shape shape, int64_t rows) {
  return embq_layout_bytes(embq_cpu_backend.device->layout(shape), rows);
}

static int64_t bytes_on_gpu(embq_row_shape shape, int64_t rows) {
  return embq_layout_bytes(embq_cuda_backend.device->layout(shape), rows);
}

static embq_status fill_plan(embq_plan *plan, const embq_plan_table *tables, int64_t count,
                             const embq_plan_options *options) {
  EMBQ_TRY(embq_plan_set_options(plan, options));
  plan->table_bytes = plan->options.device_kind == EMBQ_DEVICE_CPU ? bytes_on_cpu : bytes_on_gpu;
  EMBQ_TRY(embq_plan_set_tables(plan, tables, count));
  EMBQ_TRY(embq_run_planner(plan));
  plan->fingerprint = embq_plan_fingerprint(plan);
  return EMBQ_OK;
}

embq_status embq_make_plan(embq_plan **plan, const embq_plan_table *tables, int64_t count,
                           const embq_plan_options *options, bool ignores_limits) {
  EMBQ_TRY_ALLOC(*plan, embq_alloc_array(1, sizeof **plan));
  (*plan)->ignores_limits = ignores_limits;
  const embq_status status = fill_plan(*plan, tables, count, options);
  if (status != EMBQ_OK) {
    embq_plan_free(*plan);
    *plan = NULL;
  }
  return embq_in_operation(status, "plan", NULL);
}

embq_status embq_plan_create(embq_plan **plan, const embq_plan_table *tables, int64_t count,
                             const embq_plan_options *options) {
  EMBQ_REQUIRE(plan);
  return embq_make_plan(plan, tables, count, options, embq_predates_groups(options));
}
