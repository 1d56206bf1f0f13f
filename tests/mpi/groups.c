/* Run by tests/cli/processes.c under mpirun. The planner groups the ranks for a small MLPerf, and
 * each rank counts the bytes that one lookup hands to MPI. */
#include "embq/embq.h"
#include "embq/mpi.h"
#include "host/cli/mlperf.h"
#include "tests/support/require.h"

#include <mpi.h>

enum { SHRINK = 100000, SAMPLES = 2, MOST_ROWS = 400, MOST_IDS = 214 * SAMPLES };

static embq_transport mpi = {.struct_size = sizeof mpi};
static int64_t counted_bytes[2]; /* received, and sent */
static uint32_t peers;

static const char *count_and_start(void *context, const embq_message *messages, int64_t count,
                                   void *stream) {
  for (const embq_message *message = messages; message < messages + count; message++) {
    counted_bytes[message->is_send] += (int64_t)message->bytes;
    peers |= 1U << message->peer;
  }
  return mpi.start(context, messages, count, stream);
}

static embq_plan_table tables[MLPERF_TABLES];

/* Row `r` of every table is all `r`. */
static embq_model *make_model(void) {
  static float values[MOST_ROWS][MLPERF_DIM];
  static char names[MLPERF_TABLES][16];
  for (int row = 0; row < MOST_ROWS; row++)
    for (int column = 0; column < MLPERF_DIM; column++)
      values[row][column] = (float)row;
  embq_named_table named[MLPERF_TABLES];
  for (int index = 0; index < MLPERF_TABLES; index++) {
    (void)snprintf(names[index], sizeof *names, "t%d", index);
    const int64_t rows = (mlperf_rows[index] + SHRINK - 1) / SHRINK;
    tables[index] = (embq_plan_table){sizeof *tables, names[index], rows, MLPERF_DIM,
                                      .ids_per_bag = mlperf_ids_per_bag[index]};
    const embq_view view = embq_matrix(values, EMBQ_DTYPE_F32, rows, MLPERF_DIM, embq_cpu());
    named[index].name = names[index];
    must(embq_table_quantize(&named[index].table, &view, NULL, NULL));
  }
  embq_model *model;
  must(embq_model_create(&model, named, MLPERF_TABLES));
  for (int index = 0; index < MLPERF_TABLES; index++)
    embq_table_free(named[index].table);
  return model;
}

static void look_up(embq_lookup *lookup) {
  enum { BAGS = MLPERF_TABLES * SAMPLES };
  static int32_t ids[MOST_IDS];
  static int32_t offsets[BAGS + 1];
  static float expected[BAGS];
  static float sums[SAMPLES][MLPERF_TABLES][MLPERF_DIM];
  for (int bag = 0; bag < BAGS; bag++) {
    offsets[bag + 1] = offsets[bag] + mlperf_ids_per_bag[bag / SAMPLES];
    for (int at = offsets[bag]; at < offsets[bag + 1]; at++) {
      ids[at] = (int32_t)((at * 37 + mpi.rank) % tables[bag / SAMPLES].rows);
      expected[bag] += (float)ids[at];
    }
  }
  const embq_batch batch = {
      sizeof batch, embq_vector(ids, EMBQ_DTYPE_I32, MOST_IDS, embq_cpu()),
      embq_vector(offsets, EMBQ_DTYPE_I32, BAGS + 1, embq_cpu()),
      .output = embq_matrix(sums, EMBQ_DTYPE_F32, SAMPLES, sizeof *sums / 4, embq_cpu())};
  must(embq_lookup_run(lookup, &batch, NULL));
  for (int bag = 0; bag < BAGS; bag++)
    require(sums[bag % SAMPLES][bag / SAMPLES][MLPERF_DIM - 1] == expected[bag], "a sum is wrong");
}

int main(int argc, char **argv) {
  require(MPI_Init(&argc, &argv) == MPI_SUCCESS, "MPI did not start");
  const char *failure = embq_mpi_transport(&mpi, &(MPI_Comm){MPI_COMM_WORLD});
  require(!failure, failure ? failure : "");
  embq_transport counting = mpi;
  counting.start = count_and_start;
  embq_communicator *communicator;
  must(embq_communicator_create(&communicator, &counting, NULL));
  embq_model *model = make_model();
  embq_plan_options planning = {
      sizeof planning,   mpi.ranks, .batch = SAMPLES, 140000, .device_kind = EMBQ_DEVICE_CPU,
      .gpus_per_host = 4};
  embq_plan *plan;
  must(embq_plan_create(&plan, tables, MLPERF_TABLES, &planning));
  must(embq_plan_get_options(plan, &planning));
  must(embq_model_place(model, plan, mpi.rank, embq_cpu()));
  embq_feature features[MLPERF_TABLES];
  for (int index = 0; index < MLPERF_TABLES; index++)
    features[index] =
        (embq_feature){sizeof *features, .table = embq_model_table(model, tables[index].name)};
  const embq_lookup_options options = {sizeof options, .communicator = communicator, .plan = plan};
  embq_lookup *lookup;
  must(embq_lookup_create(&lookup, features, MLPERF_TABLES, &options));

  counted_bytes[false] = counted_bytes[true] = peers = 0;
  look_up(lookup);
  embq_rank_cost cost = {.struct_size = sizeof cost};
  must(embq_plan_get_cost(plan, mpi.rank, &cost));
  require(cost.sent_bytes > 0 && counted_bytes[true] == cost.sent_bytes &&
              counted_bytes[false] == cost.received_bytes,
          "the bytes are not those that the plan predicts");
  const int32_t size = planning.group_ranks;
  require(!(peers & ~(((1U << size) - 1) << mpi.rank / size * size)), "a message left its group");
  printf("rank %d sent the predicted bytes, within a group of %d\n", mpi.rank, size);

  embq_lookup_free(lookup);
  embq_plan_free(plan);
  embq_model_free(model);
  embq_communicator_free(communicator);
  return MPI_Finalize();
}
