/* Lookups beside every kind of writer, on the CPU, for ThreadSanitizer. Criterion does not start
 * under that, so this is a plain program. It writes the checkpoint races.embq. */
#include "embq/embq.h"
#include "tests/support/require.h"

#include <pthread.h>
#include <stdatomic.h>

enum { ROWS = 8, DIM = 256, READERS = 8, ROUNDS = 100 };

static const int64_t IDS[ROWS] = {0, 1, 2, 3, 4, 5, 6, 7};
static const char PATH[] = "races.embq";

/* Each writer gives all of the table's elements one value, so a reader can tell a mixture. */
static embq_table *table;
static embq_lookup *shared_lookup;
static embq_observer *observer;
static embq_model *model;
static atomic_bool is_over;
static _Atomic int64_t changes_seen;

static embq_view matrix_of(const float *values) {
  return embq_matrix(values, EMBQ_DTYPE_F32, ROWS, DIM, embq_cpu());
}

static embq_view filled(float *values, int round) {
  for (int index = 0; index < ROWS * DIM; index++)
    values[index] = (float)(round % 1000);
  return matrix_of(values);
}

static void require_one_value(const float *values, const char *failure) {
  for (int index = 0; index < ROWS * DIM; index++)
    require(values[index] == *values, failure);
}

static embq_lookup *new_lookup(void) {
  const embq_feature feature = {sizeof feature, table, .pooling = EMBQ_POOLING_NONE};
  embq_lookup *lookup;
  must(embq_lookup_create(&lookup, &feature, 1, NULL));
  return lookup;
}

static void *look_up(void *unused) {
  float rows[ROWS * DIM];
  float faked[ROWS * DIM];
  const embq_batch batch = {sizeof batch, embq_vector(IDS, EMBQ_DTYPE_I64, ROWS, embq_cpu()),
                            embq_vector((int64_t[]){0, ROWS}, EMBQ_DTYPE_I64, 2, embq_cpu()),
                            .output = matrix_of(rows)};
  const embq_fake_batch fake = {sizeof fake, .values = batch.output, .output = matrix_of(faked)};
  float last = 0;
  for (int round = 0; !is_over; round++) {
    embq_lookup *own = round % 4 == 0 ? new_lookup() : NULL;
    must(embq_lookup_run(own ? own : shared_lookup, &batch, NULL));
    must(embq_lookup_check(shared_lookup, NULL, NULL));
    embq_lookup_free(own);
    require_one_value(rows, "a lookup saw part of a write");
    changes_seen += *rows != last;
    last = *rows;
    must(embq_observe(observer, NULL, &batch.output, NULL));
    must(embq_fake_quantize(observer, &fake, NULL));
  }
  return unused;
}

static void *update(void *unused) {
  float values[ROWS * DIM];
  const embq_view ids = embq_vector(IDS, EMBQ_DTYPE_I64, ROWS, embq_cpu());
  for (int round = 0; round < ROUNDS || changes_seen < ROUNDS; round++) {
    const embq_view rows = filled(values, round);
    must(embq_table_update(table, &ids, &rows, NULL, NULL));
  }
  return unused;
}

static void *copy(void *unused) {
  float values[ROWS * DIM];
  for (int round = 0; round < ROUNDS; round++) {
    const embq_view rows = filled(values, 500 + round);
    embq_table *other;
    must(embq_table_quantize(&other, &rows, NULL, NULL));
    must(embq_table_copy_from(table, other));
    must(embq_table_copy_from(other, table));
    must(embq_table_dequantize(other, 0, &rows, NULL));
    require_one_value(values, "a copy saw part of a write");
    embq_table_free(other);
  }
  return unused;
}

static void *load(void *unused) {
  float values[ROWS * DIM];
  const embq_view rows = matrix_of(values);
  for (int round = 0; round < ROUNDS; round++) {
    const embq_load_options options = {sizeof options, .flags = round % 2 ? EMBQ_LOAD_IN_PLACE : 0};
    embq_checkpoint *checkpoint;
    embq_table *stored;
    must(embq_checkpoint_open(&checkpoint, PATH));
    must(embq_table_load_into(table, checkpoint, "w", &options));
    must(embq_observer_load(observer, checkpoint, "w", NULL));
    must(embq_table_load(&stored, checkpoint, "w", NULL));
    must(embq_table_dequantize(stored, 0, &rows, NULL));
    require_one_value(values, "a save saw part of a write");
    embq_table_free(stored);
    embq_checkpoint_free(checkpoint);
  }
  return unused;
}

static void *save(void *unused) {
  for (int round = 0; round < ROUNDS / 10; round++) {
    embq_background_save *running;
    must(embq_background_save_start(&running, PATH, model, NULL));
    must(embq_background_save_finish(running));
  }
  return unused;
}

/* Every row has the same gradient. int8 holds a row of one value exactly, whatever it has lost. */
static void *train(void *unused) {
  float values[ROWS * DIM];
  const embq_view gradient = filled(values, 1);
  const embq_batch batch = {sizeof batch, embq_vector(IDS, EMBQ_DTYPE_I64, ROWS, embq_cpu()),
                            .offsets =
                                embq_vector((int64_t[]){0, ROWS}, EMBQ_DTYPE_I64, 2, embq_cpu())};
  const embq_optimizer_options options = {sizeof options, .learning_rate = 1, .batch = 1,
                                          .id_capacity = ROWS};
  embq_optimizer *optimizer;
  must(embq_optimizer_create(&optimizer, shared_lookup, &options));
  for (int round = 0; round < ROUNDS; round++)
    must(embq_optimizer_step(optimizer, &batch, &gradient, NULL));
  embq_optimizer_free(optimizer);
  return unused;
}

static pthread_t started(void *(*body)(void *)) {
  pthread_t thread;
  require(pthread_create(&thread, NULL, body, NULL) == 0, "no thread");
  return thread;
}

int main(void) {
  static const float zeros[ROWS * DIM];
  const embq_view values = matrix_of(zeros);
  must(embq_table_quantize(&table, &values, NULL, NULL));
  must(embq_observer_create(&observer, 0, ROWS, embq_cpu(), NULL));
  shared_lookup = new_lookup();
  must(embq_model_create(&model, &(embq_named_table){"w", table}, 1));
  must(embq_model_set_observer(model, "w", observer));
  must(embq_checkpoint_save(PATH, model, NULL));

  pthread_t readers[READERS];
  for (int index = 0; index < READERS; index++)
    readers[index] = started(look_up);
  const pthread_t writers[] = {started(update), started(copy), started(load),
                               started(load),   started(save), started(train)};
  for (size_t index = 0; index < sizeof writers / sizeof *writers; index++)
    pthread_join(writers[index], NULL);
  is_over = true;
  for (int index = 0; index < READERS; index++)
    pthread_join(readers[index], NULL);
  embq_model_free(model);
  embq_lookup_free(shared_lookup);
  embq_observer_free(observer);
  embq_table_free(table);
  return 0;
}
