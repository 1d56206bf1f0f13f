/* What a load reads, and what runs beside it. */
#include "tests/support/files.h"
#include "tests/support/models.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

TestSuite(reads, .init = enter_scratch_folder);

enum { ROWS = 24000, DIM = 248, ROW_BYTES = DIM + 8, BLOCK_BYTES = 1 << 20 };

static test_table save_six_blocks(const embq_sharding *files) {
  const test_table table = owned_rows(random_table(&(embq_random){1}, EMBQ_FORMAT_INT8, ROWS, DIM));
  OK(save_tables("model",
                 TABLES({"users", table.handle}, {"other", moved(table.handle, embq_cpu())}),
                 SAVING(.sharding = files)));
  return table;
}

Test(reads, a_row_shard_costs_its_bytes_and_a_block_at_each_end) {
  const embq_sharding *const layouts[] = {NULL, FILES(EMBQ_SHARD_ROW, 5),
                                          FILES(EMBQ_SHARD_COLUMN, 3)};
  const embq_region regions[] = {
      {0, ROWS, 0, DIM}, {4095, 2, 0, DIM}, {4095, 16386, 0, DIM}, {ROWS - 1, 1, 0, DIM}};
  for (int layout = 0; layout < EMBQ_COUNT_OF(layouts); layout++) {
    const test_table table = save_six_blocks(layouts[layout]);
    for (const embq_region *region = regions; region < regions + EMBQ_COUNT_OF(regions); region++) {
      (void)counted();
      const embq_table *shard = loaded("model", "users", LOADING(.region = region));
      const int64_t read = counted().bytes_read;
      const int64_t bytes = region->rows * ROW_BYTES;
      cr_assert(read >= bytes && read <= (bytes + INT64_C(2) * BLOCK_BYTES) * 11 / 10 &&
                    (layout == 2 || read <= bytes + INT64_C(2) * BLOCK_BYTES),
                "layout %d: %lld read for %lld", layout, (long long)read, (long long)bytes);
      SAME_BYTES(exported_rows(shard), table.packed + region->first_row * ROW_BYTES, bytes);
    }
  }
}

Test(reads, damage_in_a_block_that_is_not_needed_stops_nothing) {
  save_six_blocks(NULL);
  flip_bit(data_file_of("model"), INT64_C(8) * 5000 * ROW_BYTES);
  loaded("model", "other", NULL);
  loaded("model", "users", LOADING(.region = REGION(8192, 100, 0, DIM)));
  embq_table *table;
  FAILS(embq_table_load(&table, opened("model"), "users", LOADING(.region = REGION(8191, 1, 0, 1))),
        EMBQ_ERROR_FILE, "rows 4096 to 8191");
}

Test(reads, only_a_mean_makes_a_shard_of_new_rows_read_the_table) {
  save_six_blocks(NULL);
  const embq_region *new_rows = REGION(ROWS, 10, 0, DIM);
  (void)counted();
  loaded("model", "users", LOADING(.flags = EMBQ_LOAD_GROW, .region = new_rows));
  cr_assert(counted().bytes_read == 0);
  loaded("model", "users",
         LOADING(.flags = EMBQ_LOAD_GROW, .fill = EMBQ_FILL_MEAN, .region = new_rows));
  cr_assert(counted().bytes_read == (int64_t)ROWS * ROW_BYTES);
}

Test(reads, a_region_does_not_grow_into_the_stored_rows_after_it) {
  OK(save_tables("model",
                 TABLES({"users", owned(table_of_values(EMBQ_FORMAT_INT8, SAMPLE, 3, 4).handle)}),
                 NULL));
  embq_table *table = owned(blank_table(EMBQ_FORMAT_INT8, 2, 4, embq_cpu()));
  REFUSED(embq_table_load_into(table, opened("model"), "users",
                               LOADING(.flags = EMBQ_LOAD_GROW, .region = REGION(0, 1, 0, 4))),
          "1 rows", "[2, 4]");
}

enum { SERVED_ROWS = 4000 };

typedef struct server {
  embq_lookup *lookup;
  atomic_bool stop;
  atomic_int batches;
  int mixed;
} server;

/* Each batch sums the whole table, which is all ones or all twos. */
static void *serve(void *argument) {
  server *self = argument;
  static int32_t ids[SERVED_ROWS];
  for (int32_t id = 0; id < SERVED_ROWS; id++)
    ids[id] = id * 7 % SERVED_ROWS;
  float sum = 0;
  const embq_batch batch = {
      .struct_size = sizeof batch,
      .indices = embq_vector(ids, EMBQ_DTYPE_I32, SERVED_ROWS, embq_cpu()),
      .offsets = embq_vector((int32_t[]){0, SERVED_ROWS}, EMBQ_DTYPE_I32, 2, embq_cpu()),
      .output = embq_matrix(&sum, EMBQ_DTYPE_F32, 1, 1, embq_cpu())};
  for (; !self->stop; self->batches++)
    self->mixed += embq_lookup_run(self->lookup, &batch, NULL) != EMBQ_OK ||
                   (sum != SERVED_ROWS && sum != 2 * SERVED_ROWS);
  return NULL;
}

static embq_table *constant_table(float value) {
  float *values = temporary(SERVED_ROWS * sizeof(float));
  for (int row = 0; row < SERVED_ROWS; row++)
    values[row] = value;
  return owned(table_of_values(EMBQ_FORMAT_FP32, values, SERVED_ROWS, 1).handle);
}

Test(reads, a_lookup_beside_a_load_sees_all_the_old_rows_or_all_the_new) {
  OK(save_tables("model", TABLES({"ones", constant_table(1)}, {"twos", constant_table(2)}), NULL));
  const embq_checkpoint *checkpoint = opened("model");
  const embq_feature feature = {sizeof feature, .table = constant_table(1)};
  server running = {0};
  OK(embq_lookup_create(&running.lookup, &feature, 1, NULL));
  pthread_t thread;
  cr_assert(pthread_create(&thread, NULL, serve, &running) == 0);
  for (int turn = 0; turn < 500 || running.batches < 500; turn++)
    OK(embq_table_load_into(feature.table, checkpoint, turn % 2 ? "ones" : "twos",
                            LOADING(.flags = turn % 3 ? 0 : EMBQ_LOAD_IN_PLACE)));
  running.stop = true;
  cr_assert(pthread_join(thread, NULL) == 0 && running.mixed == 0);
  embq_lookup_free(running.lookup);
}

static void *save_table(void *table) {
  OK(save_tables("held", TABLES({"users", table}), NULL));
  return NULL;
}

static void *copy_twos_into(void *tables) {
  OK(embq_table_copy_from(((embq_table **)tables)[1], ((embq_table **)tables)[0]));
  return NULL;
}

/* If the lookups were held up, nothing would unlock the folder. */
Test(reads, a_writer_that_waits_for_a_save_holds_up_no_lookup, .timeout = 60) {
  embq_table *tables[] = {constant_table(2), constant_table(1)};
  const embq_feature feature = {sizeof feature, .table = tables[1]};
  server running = {0};
  OK(embq_lookup_create(&running.lookup, &feature, 1, NULL));
  cr_assert(mkdir("held", 0777) == 0);
  const int folder = open("held", O_RDONLY);
  cr_assert(flock(folder, LOCK_EX) == 0);
  pthread_t threads[3];
  cr_assert(pthread_create(&threads[0], NULL, save_table, tables[1]) == 0 && usleep(50000) == 0);
  cr_assert(pthread_create(&threads[1], NULL, copy_twos_into, tables) == 0 && usleep(50000) == 0);
  cr_assert(pthread_create(&threads[2], NULL, serve, &running) == 0);
  while (running.batches < 10)
    (void)usleep(1000);
  running.stop = true;
  cr_assert(close(folder) == 0);
  for (int index = 0; index < EMBQ_COUNT_OF(threads); index++)
    cr_assert(pthread_join(threads[index], NULL) == 0);
  cr_assert(running.mixed == 0);
  embq_lookup_free(running.lookup);
}
