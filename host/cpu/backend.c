/* The CPU as a device. Its tables are portable rows: padding or splitting them measured slower. */
#include "host/base/counters.h"
#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/cpu/kernels.h"
#include "host/cpu/operations.h"
#include "host/threads/thread_pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static embq_status count_devices(int32_t *count) {
  *count = 1;
  return EMBQ_OK;
}

static embq_status check_device(int32_t index) {
  (void)index;
  const embq_cpu_kernels *kernels;
  return embq_cpu_select_kernels(&kernels);
}

static void read_model(embq_device_info *info) {
  (void)snprintf(info->model, sizeof info->model, "CPU");
  FILE *file = fopen("/proc/cpuinfo", "re");
  if (!file)
    return;
  char line[512];
  while (fgets(line, sizeof line, file) && sscanf(line, "model name : %255[^\n]", info->model) < 1)
    continue;
  (void)fclose(file);
}

static embq_status describe_device(int32_t index, embq_device_info *info) {
  (void)index;
  const embq_cpu_kernels *kernels;
  EMBQ_TRY(embq_cpu_select_kernels(&kernels));
  read_model(info);
  (void)snprintf(info->kernels, sizeof info->kernels, "%s", kernels->name);
  info->memory_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  info->processors = embq_available_cpus();
  return EMBQ_OK;
}

static embq_device_layout device_layout(embq_row_shape shape) {
  return (embq_device_layout){0, shape.row_bytes, EMBQ_CPU_TABLE_SLACK_BYTES};
}

static int64_t workspace_size(const void *state, bool is_uneven) {
  (void)state, (void)is_uneven;
  return 0;
}

static embq_status enter(int32_t index) {
  (void)index;
  return EMBQ_OK;
}

static void leave(void) {}

static embq_status alloc(int64_t bytes, void **memory) {
  EMBQ_TRY_ALLOC(*memory, embq_alloc_payload(bytes));
  return EMBQ_OK;
}

static embq_status stream_create(void **stream) {
  *stream = NULL;
  return EMBQ_OK;
}

static void stream_free(void *stream) {
  (void)stream;
}

static embq_status stream_wait(void *stream) {
  (void)stream;
  return EMBQ_OK;
}

static embq_status device_wait(void) {
  return EMBQ_OK;
}

static embq_status copy(const embq_view *source, const embq_view *target, void *stream) {
  (void)stream;
  const int64_t row_bytes = source->columns * embq_dtype_bytes(source->dtype);
  embq_count(EMBQ_BYTES_COPIED, source->rows * row_bytes);
  if (source->row_stride_bytes == row_bytes && target->row_stride_bytes == row_bytes)
    memcpy(target->data, source->data, (size_t)(source->rows * row_bytes));
  else
    for (int64_t row = 0; row < source->rows; row++)
      memcpy(embq_view_row(target, row), embq_view_row(source, row), (size_t)row_bytes);
  return EMBQ_OK;
}

static embq_status fill(void *memory, int byte, int64_t bytes, void *stream) {
  (void)stream;
  memset(memory, byte, (size_t)bytes);
  return EMBQ_OK;
}

static embq_status table_init(const embq_storage *table, void *stream) {
  (void)stream;
  memset(table->memory + table->rows * table->shape.row_bytes, 0, EMBQ_CPU_TABLE_SLACK_BYTES);
  return EMBQ_OK;
}

/* The CPU's lookups and interactions have nothing to load, keep or work in. */
static embq_status prepare_nothing(void) {
  return EMBQ_OK;
}

static embq_status create_interaction(void **state) {
  *state = NULL;
  return EMBQ_OK;
}

static int64_t interaction_workspace_size(int32_t vectors, int64_t vector_bytes, int64_t samples) {
  (void)vectors, (void)vector_bytes, (void)samples;
  return 0;
}

static const embq_device_ops device_ops = {
    .count = count_devices,
    .check = check_device,
    .describe = describe_device,
    .layout = device_layout,
    .enter = enter,
    .leave = leave,
    .alloc = alloc,
    .free = free,
    .stream_create = stream_create,
    .stream_free = stream_free,
    .stream_wait = stream_wait,
    .wait = device_wait,
    .copy = copy,
    .fill = fill,
};

static const embq_row_ops row_ops = {
    .table_init = table_init,
    .unpack = embq_cpu_unpack,
    .dequantize = embq_cpu_dequantize,
    .scatter = embq_cpu_scatter,
    .quantize = embq_cpu_quantize,
    .quantize_mse = embq_cpu_quantize_mse,
    .prepack = embq_cpu_prepack,
};

static const embq_lookup_ops lookup_ops = {
    .create = embq_cpu_lookup_create,
    .free = embq_cpu_lookup_free,
    .run = embq_cpu_lookup_run,
    .collect = embq_cpu_lookup_collect,
    .workspace_size = workspace_size,
    .place = embq_cpu_place,
    .expand = embq_cpu_expand,
    .prepare_to_resolve = prepare_nothing,
    .resolve = embq_cpu_resolve,
};

static const embq_exchange_ops exchange_ops = {
    .prepare = prepare_nothing,
    .pack = embq_cpu_pack,
    .trim = embq_cpu_trim,
    .encode = embq_cpu_encode,
    .assemble = embq_cpu_assemble,
};

static const embq_training_ops training_ops = {
    .observe = embq_cpu_observe,
    .move_ranges = embq_cpu_move_ranges,
    .mark_unclipped = embq_cpu_mark_unclipped,
    .mask_gradient = embq_cpu_mask_gradient,
};

static const embq_step_ops step_ops = {
    .prepare = prepare_nothing,
    .scratch_bytes = embq_cpu_step_scratch_bytes,
    .set_rate = embq_cpu_set_rate,
    .seal = embq_cpu_seal,
    .confirm = embq_cpu_confirm,
    .fold = embq_cpu_fold,
    .spread = embq_cpu_spread,
    .group = embq_cpu_group,
    .measure = embq_cpu_measure,
    .update = embq_cpu_update,
    .draw = embq_cpu_draw,
};

static const embq_interaction_ops interaction_ops = {
    .create = create_interaction,
    .free = free,
    .workspace_size = interaction_workspace_size,
    .run = embq_cpu_interaction_run,
};

const embq_backend embq_cpu_backend = {
    .stores_portable_rows = true,
    .least_alignment = 1,
    .layout_id = 1,
    .device = &device_ops,
    .rows = &row_ops,
    .lookup = &lookup_ops,
    .exchange = &exchange_ops,
    .training = &training_ops,
    .step = &step_ops,
    .interaction = &interaction_ops,
};
