/* Run by tests/cli/processes.c under mpirun. The ranks train a table of each kind of shard, and
 * each also trains whole copies on all the ranks' samples. */
#include "embq/embq.h"
#include "embq/mpi.h"
#include "tests/support/require.h"

#include <mpi.h>
#include <string.h>

enum { TABLES = 4, ROWS = 9, DIM = 12, SAMPLES = 4, BAG = 3, MOST_RANKS = 4, STEPS = 3 };

static const char *const NAMES[TABLES] = {"replicate", "table", "row", "column"};

typedef struct trainer {
  embq_model *model;
  embq_optimizer *optimizer;
} trainer;

static trainer start(embq_communicator *communicator, const embq_plan *plan, int32_t rank) {
  embq_named_table named[TABLES];
  const embq_table_options blank = {sizeof blank, .format = EMBQ_FORMAT_INT4,
                                    .device = plan ? embq_meta() : embq_cpu()};
  for (int index = 0; index < TABLES; index++) {
    named[index].name = NAMES[index];
    must(embq_table_create(&named[index].table, ROWS, DIM, &blank, NULL));
  }
  trainer made;
  must(embq_model_create(&made.model, named, TABLES));
  if (plan)
    must(embq_model_place(made.model, plan, rank, embq_cpu()));
  embq_feature features[TABLES];
  for (int index = 0; index < TABLES; index++) {
    embq_table_free(named[index].table);
    features[index] = (embq_feature){sizeof *features, embq_model_table(made.model, NAMES[index]),
                                     .pooling = EMBQ_POOLING_MEAN};
    const embq_random_options drawing = {sizeof drawing, (uint64_t)index, -1, 1};
    must(embq_table_fill_random(features[index].table, &drawing));
  }
  const embq_lookup_options sharding = {sizeof sharding, .communicator = communicator,
                                        .plan = plan};
  const embq_optimizer_options options = {sizeof options, EMBQ_OPTIMIZER_ROWWISE_ADAGRAD, 0.1F,
                                          .batch = plan ? 0 : (int64_t)SAMPLES * MOST_RANKS,
                                          .id_capacity =
                                              plan ? 0 : (int64_t)SAMPLES * MOST_RANKS * BAG};
  embq_lookup *lookup;
  must(embq_lookup_create(&lookup, features, TABLES, &sharding));
  must(embq_optimizer_create(&made.optimizer, lookup, &options));
  embq_lookup_free(lookup);
  return made;
}

static void take_step(const trainer *self, int step, int first_sample, int samples) {
  enum { MOST_BAGS = TABLES * SAMPLES * MOST_RANKS };
  int32_t ids[MOST_BAGS * BAG], offsets[MOST_BAGS + 1] = {0};
  float gradient[SAMPLES * MOST_RANKS][TABLES][DIM];
  for (int bag = 0; bag < TABLES * samples; bag++) {
    const int seed = 31 * (first_sample + bag % samples) + 7 * (bag / samples) + step;
    offsets[bag + 1] = (bag + 1) * BAG;
    for (int at = 0; at < BAG; at++)
      ids[bag * BAG + at] = (seed + at * at) % ROWS;
    for (int column = 0; column < DIM; column++)
      gradient[bag % samples][bag / samples][column] = (float)(seed * column % 17 - 8) / 7;
  }
  const int64_t bags = (int64_t)TABLES * samples;
  const embq_batch batch = {sizeof batch, embq_vector(ids, EMBQ_DTYPE_I32, bags * BAG, embq_cpu()),
                            .offsets = embq_vector(offsets, EMBQ_DTYPE_I32, bags + 1, embq_cpu())};
  const embq_view view =
      embq_matrix(gradient, EMBQ_DTYPE_F32, samples, (int64_t)TABLES * DIM, embq_cpu());
  must(embq_optimizer_step(self->optimizer, &batch, &view, NULL));
}

/* Gives how many elements it has compared. */
static int64_t compare_shards(const trainer *ours, const trainer *alone, const char *name) {
  const embq_table *table = embq_model_table(ours->model, name);
  embq_table_info whole = {.struct_size = sizeof whole}, own = whole;
  must(embq_table_get_info(table, &whole));
  int64_t compared = 0;
  for (int64_t index = 0; index < whole.shard_count || index == 0; index++) {
    embq_shard shard = {.table = (embq_table *)table};
    if (whole.shard_count > 0)
      must(embq_table_get_shard(table, index, &shard));
    must(embq_table_get_info(shard.table, &own));
    if (own.device.kind == EMBQ_DEVICE_META)
      continue;
    float values[2][ROWS * DIM];
    for (int side = 0; side < 2; side++) {
      const trainer *one = side ? alone : ours;
      const embq_trained_rows rows = {
          sizeof rows, shard.first_row, shard.first_column,
          .values = embq_matrix(values[side], EMBQ_DTYPE_F32, own.rows, own.dim, embq_cpu())};
      must(embq_optimizer_read(one->optimizer, embq_model_table(one->model, name), &rows));
    }
    require(memcmp(values[0], values[1], (size_t)(own.rows * own.dim) * sizeof(float)) == 0, name);
    compared += own.rows * own.dim;
  }
  return compared;
}

int main(int argc, char **argv) {
  require(MPI_Init(&argc, &argv) == MPI_SUCCESS, "MPI did not start");
  embq_transport mpi = {.struct_size = sizeof mpi};
  const char *failure = embq_mpi_transport(&mpi, &(MPI_Comm){MPI_COMM_WORLD});
  require(!failure && mpi.ranks <= MOST_RANKS, failure ? failure : "there are too many ranks");
  embq_communicator *communicator;
  must(embq_communicator_create(&communicator, &mpi, NULL));
  embq_plan_table tables[TABLES];
  for (int index = 0; index < TABLES; index++)
    tables[index] = (embq_plan_table){sizeof *tables,
                                      NAMES[index],
                                      ROWS,
                                      DIM,
                                      EMBQ_FORMAT_INT4,
                                      (embq_placement)(EMBQ_PLACE_REPLICATE + index),
                                      .ids_per_bag = BAG};
  const embq_plan_options planning = {sizeof planning, mpi.ranks, .batch = SAMPLES,
                                      .flags = EMBQ_PLAN_TRAINING};
  embq_plan *plan;
  must(embq_plan_create(&plan, tables, TABLES, &planning));
  const trainer both[] = {start(communicator, plan, mpi.rank), start(NULL, NULL, 0)};
  for (int step = 0; step < STEPS; step++) {
    take_step(&both[0], step, SAMPLES * mpi.rank, SAMPLES);
    take_step(&both[1], step, 0, SAMPLES * mpi.ranks);
  }
  int64_t compared = 0;
  for (int index = 0; index < TABLES; index++)
    compared += compare_shards(&both[0], &both[1], NAMES[index]);
  require(compared > (int64_t)ROWS * DIM, "it has no shards");
  printf("rank %d has one device's bytes\n", mpi.rank);
  for (int side = 0; side < 2; side++) {
    embq_optimizer_free(both[side].optimizer);
    embq_model_free(both[side].model);
  }
  embq_plan_free(plan);
  embq_communicator_free(communicator);
  return MPI_Finalize();
}
