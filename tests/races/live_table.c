/* Lookups beside writers, on the CPU, for ThreadSanitizer. Criterion does not start under that, so
 * this is a plain program. It writes the checkpoint races.embq. */
#include "embq/embq.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 8, DIM = 256, READERS = 3, ROUNDS = 300 };

static const int64_t IDS[ROWS] = {0, 1, 2, 3, 4, 5, 6, 7};

static embq_table *table;
static embq_lookup *lookup;
static embq_observer *observer;
static atomic_bool is_over;
static _Atomic int64_t changes_seen;

static void require(bool holds, const char *failure) {
  if (!holds) {
    (void)fprintf(stderr, "%s\n", failure);
    _Exit(1);
  }
}

static void check(embq_status status) {
  require(status == EMBQ_OK, embq_last_error());
}

static embq_view matrix_of(const float *values) {
  return embq_matrix(values, EMBQ_DTYPE_F32, ROWS, DIM, embq_cpu());
}

/* Every element of the table is the number of the latest round. */
static void *read_rounds(void *unused) {
  float rows[ROWS * DIM];
  float faked[ROWS * DIM];
  const embq_batch batch = {sizeof batch, embq_vector(IDS, EMBQ_DTYPE_I64, ROWS, embq_cpu()),
                            embq_vector((int64_t[]){0, ROWS}, EMBQ_DTYPE_I64, 2, embq_cpu()),
                            .output = matrix_of(rows)};
  const embq_fake_batch fake = {sizeof fake, batch.output, .output = matrix_of(faked)};
  float last = 0;
  while (!is_over) {
    check(embq_lookup_run(lookup, &batch, NULL));
    for (int index = 0; index < ROWS * DIM; index++)
      require(rows[index] == *rows, "a lookup saw part of an update");
    changes_seen += *rows != last;
    last = *rows;
    check(embq_observe(observer, &batch.output, NULL, NULL));
    check(embq_fake_quantize(observer, &fake, NULL));
  }
  return unused;
}

static void write_rounds(const embq_model *model) {
  float values[ROWS * DIM];
  const embq_view ids = embq_vector(IDS, EMBQ_DTYPE_I64, ROWS, embq_cpu());
  const embq_view rows = matrix_of(values);
  embq_background_save *save = NULL;
  for (int round = 1; round <= ROUNDS || changes_seen < 20; round++) {
    for (int index = 0; index < ROWS * DIM; index++)
      values[index] = (float)(round % 1000);
    check(embq_table_update(table, &ids, &rows, NULL, NULL));
    if (round % 100 == 0) {
      check(embq_background_save_finish(save));
      check(embq_background_save_start(&save, "races.embq", model, NULL));
    }
  }
  check(embq_background_save_finish(save));
  embq_checkpoint *checkpoint;
  check(embq_checkpoint_open(&checkpoint, "races.embq"));
  check(embq_table_load_into(table, checkpoint, "w", NULL));
  check(embq_observer_load(observer, checkpoint, "w", NULL));
  embq_checkpoint_free(checkpoint);
}

int main(void) {
  static const float zeros[ROWS * DIM];
  const embq_view values = matrix_of(zeros);
  check(embq_table_quantize(&table, &values, NULL, NULL));
  check(embq_observer_create(&observer, 0, ROWS, embq_cpu(), NULL));
  const embq_feature feature = {sizeof feature, table, .pooling = EMBQ_POOLING_NONE};
  check(embq_lookup_create(&lookup, &feature, 1, NULL));
  embq_model *model;
  check(embq_model_create(&model, &(embq_named_table){"w", table}, 1));
  check(embq_model_set_observer(model, "w", observer));

  pthread_t readers[READERS];
  for (int index = 0; index < READERS; index++)
    require(pthread_create(&readers[index], NULL, read_rounds, NULL) == 0, "no thread");
  write_rounds(model);
  is_over = true;
  for (int index = 0; index < READERS; index++)
    pthread_join(readers[index], NULL);
  embq_model_free(model);
  embq_lookup_free(lookup);
  embq_observer_free(observer);
  embq_table_free(table);
  return 0;
}
