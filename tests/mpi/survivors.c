/* Run by tests/cli/processes.c under mpirun, with three ranks. They look up batch after batch and
 * save together, until rank 1 is killed or stopped. The others must hear of it, and go on as two.
 */
#include "embq/embq.h"
#include "embq/mpi.h"
#include "tests/support/require.h"

#include <mpi.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum { ROWS = 100, DIM = 64, SAMPLES = 2000, FATAL_BATCH = 20 };

typedef struct service {
  embq_communicator *communicator;
  embq_model *model;
  embq_lookup *lookup;
} service;

/* Row `r` is all `r`. */
static embq_model *make_model(void) {
  static float values[ROWS][DIM];
  for (int row = 0; row < ROWS; row++)
    for (int column = 0; column < DIM; column++)
      values[row][column] = (float)row;
  const embq_view view = embq_matrix(values, EMBQ_DTYPE_F32, ROWS, DIM, embq_cpu());
  embq_named_table named = {"users", NULL};
  must(embq_table_quantize(&named.table, &view, NULL, NULL));
  embq_model *model;
  must(embq_model_create(&model, &named, 1));
  embq_table_free(named.table);
  return model;
}

static service start_service(MPI_Comm ranks) {
  service made = {.model = make_model()};
  embq_transport transport = {.struct_size = sizeof transport};
  const char *failure = embq_mpi_transport(&transport, &ranks);
  require(!failure, failure ? failure : "");
  must(embq_communicator_create(&made.communicator, &transport, NULL));
  const embq_plan_table table = {sizeof table,    "users", ROWS, DIM, .placement = EMBQ_PLACE_ROW,
                                 .ids_per_bag = 2};
  const embq_plan_options planning = {sizeof planning, transport.ranks, .batch = SAMPLES};
  embq_plan *plan;
  must(embq_plan_create(&plan, &table, 1, &planning));
  must(embq_model_place(made.model, plan, transport.rank, embq_cpu()));
  const embq_feature feature = {sizeof feature, .table = embq_model_table(made.model, "users")};
  const embq_lookup_options options = {sizeof options, .communicator = made.communicator,
                                       .plan = plan};
  must(embq_lookup_create(&made.lookup, &feature, 1, &options));
  embq_plan_free(plan);
  return made;
}

static void stop_service(service running) {
  embq_lookup_free(running.lookup);
  embq_model_free(running.model);
  embq_communicator_free(running.communicator);
}

static embq_status serve(const service *running, int seed) {
  static int32_t ids[SAMPLES][2];
  static int32_t offsets[SAMPLES + 1];
  static float sums[SAMPLES][DIM];
  for (int sample = 0; sample < SAMPLES; sample++) {
    ids[sample][0] = (sample + seed) % ROWS;
    ids[sample][1] = sample * 7 % ROWS;
    offsets[sample + 1] = 2 * (sample + 1);
  }
  const embq_batch batch = {sizeof batch,
                            embq_vector(ids, EMBQ_DTYPE_I32, offsets[SAMPLES], embq_cpu()),
                            embq_vector(offsets, EMBQ_DTYPE_I32, SAMPLES + 1, embq_cpu()),
                            .output = embq_matrix(sums, EMBQ_DTYPE_F32, SAMPLES, DIM, embq_cpu())};
  const embq_status status = embq_lookup_run(running->lookup, &batch, NULL);
  for (int sample = 0; sample < SAMPLES && status == EMBQ_OK; sample++)
    require(sums[sample][DIM - 1] == (float)(ids[sample][0] + ids[sample][1]), "a sum is wrong");
  return status;
}

static MPI_Comm without_rank_1(void) {
  MPI_Group all;
  MPI_Group rest;
  MPI_Comm made = MPI_COMM_NULL;
  require(MPI_Comm_group(MPI_COMM_WORLD, &all) == MPI_SUCCESS &&
              MPI_Group_excl(all, 1, (int[]){1}, &rest) == MPI_SUCCESS &&
              MPI_Comm_create_group(MPI_COMM_WORLD, rest, 0, &made) == MPI_SUCCESS,
          "MPI could not regroup");
  return made;
}

int main(int argc, char **argv) {
  int rank = 0;
  require(argc == 2 && MPI_Init(&argc, &argv) == MPI_SUCCESS &&
              MPI_Comm_rank(MPI_COMM_WORLD, &rank) == MPI_SUCCESS,
          "usage: mpirun -np 3 test-survivors kill|stall");
  service running = start_service(MPI_COMM_WORLD);
  const embq_save_options together = {sizeof together, .communicator = running.communicator};
  must(embq_checkpoint_save("saved", running.model, &together));
  int batches = 0;
  for (; batches < FATAL_BATCH; batches++)
    must(serve(&running, batches + rank));
  if (rank == 1) {
    while (strcmp(argv[1], "stall") == 0 && access("recovered", F_OK) != 0)
      (void)usleep(10000);
    (void)raise(SIGKILL);
  }
  must(embq_communicator_set_timeout(running.communicator, 1000));
  require(serve(&running, rank) == EMBQ_ERROR_PEER, "a lookup succeeded without rank 1");
  printf("rank %d, after %d batches: %s\n", rank, batches, embq_last_error());
  stop_service(running);

  running = start_service(without_rank_1());
  must(embq_communicator_agree(running.communicator, serve(&running, rank)));
  stop_service(running);
  printf("rank %d has recovered\n", rank);
  FILE *sign = fopen("recovered", "we");
  require(fflush(stdout) == 0 && sign && fclose(sign) == 0, "cannot write");
  _exit(EXIT_SUCCESS); /* MPI_Finalize would wait for rank 1 */
}
