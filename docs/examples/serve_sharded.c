/* Serves a sharded model from ids to DLRM's interaction features, with a thread for each GPU, or
 * two on the CPU. It writes the checkpoint example.embq first.
 *
 *   cc serve_sharded.c -lembq -pthread && ./a.out */
#include <embq/embq.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { DIM = 4, FEATURES = 2, OUTPUTS = DIM + FEATURES * (FEATURES + 1) / 2, MOST_RANKS = 8 };

static const char *const names[FEATURES] = {"users", "items"};

typedef struct rank {
  int32_t index;
  int32_t count;
  embq_device device;
  embq_communicator *communicator;
  const embq_nccl_id *id;
  const embq_plan *plan;
} rank;

static void check(embq_status status) {
  if (status != EMBQ_OK) {
    (void)fprintf(stderr, "%s\n", embq_last_error());
    exit(1);
  }
}

static void write_checkpoint(void) {
  const float weights[3][DIM] = {{0, 1, 2, 3}, {10, 11, 12, 13}, {20, 21, 22, 23}};
  const embq_view values = embq_matrix(weights, EMBQ_DTYPE_F32, 3, DIM, embq_cpu());
  embq_named_table tables[FEATURES] = {{names[0], NULL}, {names[1], NULL}};
  for (int index = 0; index < FEATURES; index++)
    check(embq_table_quantize(&tables[index].table, &values, NULL, NULL));
  embq_model *model;
  check(embq_model_create(&model, tables, FEATURES));
  check(embq_checkpoint_save("example.embq", model, NULL));
  embq_model_free(model);
  for (int index = 0; index < FEATURES; index++)
    embq_table_free(tables[index].table);
}

static embq_view copy_to(embq_device device, embq_view source) {
  embq_view copy = embq_matrix(NULL, source.dtype, source.rows, source.columns, device);
  check(embq_memory_alloc(&copy.data, device,
                          source.rows * source.columns * embq_dtype_bytes(source.dtype)));
  check(embq_copy(&source, &copy, NULL));
  return copy;
}

/* Loads this rank's shards alone, and makes the lookup together with the other ranks. */
static embq_lookup *load(const rank *self) {
  embq_checkpoint *checkpoint;
  embq_model *model;
  const embq_load_options loading = {sizeof loading, self->device, .plan = self->plan,
                                     .rank = self->index};
  check(embq_checkpoint_open(&checkpoint, "example.embq"));
  check(embq_checkpoint_agree(checkpoint, self->communicator));
  check(embq_model_load(&model, checkpoint, &loading));
  embq_feature features[FEATURES];
  for (int index = 0; index < FEATURES; index++)
    features[index] =
        (embq_feature){sizeof *features, .table = embq_model_table(model, names[index])};
  const embq_lookup_options options = {sizeof options, .communicator = self->communicator,
                                       .plan = self->plan};
  embq_lookup *lookup;
  check(embq_lookup_create(&lookup, features, FEATURES, &options));
  embq_model_free(model);
  embq_checkpoint_free(checkpoint);
  return lookup;
}

static void *serve(void *argument) {
  rank *self = argument;
  const embq_device device = self->device;
  if (!self->communicator)
    check(embq_communicator_create_nccl(&self->communicator, self->id, self->index, self->count,
                                        device, NULL));
  embq_lookup *lookup = load(self);
  embq_interaction *interaction;
  const embq_interaction_options options = {sizeof options, .device = device};
  check(embq_interaction_create(&interaction, FEATURES, DIM, &options));

  /* One sample of this rank's own: two users, and an item. */
  const int32_t ids[] = {0, 2, 1 + self->index % 2};
  const int32_t offsets[] = {0, 2, 3};
  const float dense[DIM] = {1, 0, 0, 0};
  const float pooled[FEATURES * DIM] = {0};
  float result[OUTPUTS] = {0};
  const embq_view on_host = embq_matrix(result, EMBQ_DTYPE_F32, 1, OUTPUTS, embq_cpu());
  const embq_batch batch = {
      sizeof batch, copy_to(device, embq_vector(ids, EMBQ_DTYPE_I32, 3, embq_cpu())),
      copy_to(device, embq_vector(offsets, EMBQ_DTYPE_I32, 3, embq_cpu())),
      .output = copy_to(
          device, embq_matrix(pooled, EMBQ_DTYPE_F32, 1, (int64_t)FEATURES * DIM, embq_cpu()))};
  embq_interaction_batch pairs = {
      sizeof pairs, copy_to(device, embq_matrix(dense, EMBQ_DTYPE_F32, 1, DIM, embq_cpu())),
      batch.output, .output = copy_to(device, on_host)};
  check(embq_interaction_workspace_size(interaction, 1, &pairs.workspace_bytes));
  check(embq_memory_alloc(&pairs.workspace, device, pairs.workspace_bytes));

  /* These may wait for a GPU, so all ranks get past them before any starts a lookup. */
  check(embq_interaction_run(interaction, &pairs, NULL));
  check(embq_communicator_agree(self->communicator, embq_stream_wait(NULL, device)));

  check(embq_lookup_run(lookup, &batch, NULL));
  check(embq_interaction_run(interaction, &pairs, NULL));
  check(embq_lookup_check(lookup, NULL, NULL)); /* it waits, though not for a dead rank */
  check(embq_copy(&pairs.output, &on_host, NULL));
  printf("rank %d on %s: %g %g %g %g %g %g %g\n", self->index, embq_device_to_name(device).text,
         result[0], result[1], result[2], result[3], result[4], result[5], result[6]);

  void *buffers[] = {batch.indices.data, batch.offsets.data, batch.output.data,
                     pairs.dense.data,   pairs.output.data,  pairs.workspace};
  for (size_t index = 0; index < sizeof buffers / sizeof *buffers; index++)
    embq_memory_free(buffers[index], device);
  embq_interaction_free(interaction);
  embq_lookup_free(lookup);
  embq_communicator_free(self->communicator);
  return NULL;
}

int main(void) {
  write_checkpoint();
  int32_t gpus;
  check(embq_cuda_device_count(&gpus));
  const int32_t count = gpus == 0 ? 2 : gpus < MOST_RANKS ? gpus : MOST_RANKS;
  embq_nccl_id id;
  embq_communicator *on_cpu[MOST_RANKS] = {0};
  check(gpus ? embq_nccl_make_id(&id) : embq_communicator_create_threads(on_cpu, count, NULL));

  /* Left to itself, the planner would replicate tables so small. */
  const embq_plan_table tables[FEATURES] = {
      {sizeof *tables, names[0], 3, DIM, .placement = EMBQ_PLACE_ROW, .ids_per_bag = 2},
      {sizeof *tables, names[1], 3, DIM, .placement = EMBQ_PLACE_COLUMN}};
  const embq_plan_options planning = {sizeof planning, count, .batch = 1};
  embq_plan *plan;
  check(embq_plan_create(&plan, tables, FEATURES, &planning));

  rank ranks[MOST_RANKS];
  pthread_t threads[MOST_RANKS];
  for (int32_t index = 0; index < count; index++) {
    ranks[index] =
        (rank){index, count, gpus ? embq_cuda(index) : embq_cpu(), on_cpu[index], &id, plan};
    if (pthread_create(&threads[index], NULL, serve, &ranks[index]) != 0)
      return 1;
  }
  for (int32_t index = 0; index < count; index++)
    pthread_join(threads[index], NULL);
  embq_plan_free(plan);
  return 0;
}
