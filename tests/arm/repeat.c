/* Usage: test-repeat lookup|quantize FORMAT TIMES
 * Makes one call so many times, and prints its elements. scripts/arm-check counts the instructions
 * that a further call takes. */
#include "embq/embq.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DIM = 128, ROWS = 32, BAGS = 50, IDS_PER_BAG = 20, IDS = BAGS * IDS_PER_BAG };

static float values[BAGS][DIM];

static embq_status quantize(embq_format format, long times) {
  static uint8_t packed[ROWS][DIM * sizeof(float)];
  for (int at = 0; at < ROWS * DIM; at++)
    values[at / DIM][at % DIM] = (float)(at * 7919 % 1009) / 500 - 1;
  const embq_view given = embq_matrix(values, EMBQ_DTYPE_F32, ROWS, DIM, embq_cpu());
  const embq_view rows =
      embq_matrix(packed, EMBQ_DTYPE_U8, ROWS, embq_row_bytes(format, DIM), embq_cpu());
  const embq_quantize_options options = {sizeof options, .format = format};
  embq_status status = EMBQ_OK;
  while (status == EMBQ_OK && times-- > 0)
    status = embq_quantize(&given, &rows, &options, NULL);
  printf("%d\n", ROWS * DIM);
  return status;
}

static embq_status look_up(embq_format format, long times) {
  static int32_t ids[IDS];
  int32_t offsets[BAGS + 1];
  for (int bag = 0; bag <= BAGS; bag++)
    offsets[bag] = bag * IDS_PER_BAG;
  const embq_view row = embq_matrix(values, EMBQ_DTYPE_F32, 1, DIM, embq_cpu());
  const embq_table_options options = {sizeof options, .format = format};
  const embq_batch batch = {sizeof batch, embq_vector(ids, EMBQ_DTYPE_I32, IDS, embq_cpu()),
                            embq_vector(offsets, EMBQ_DTYPE_I32, BAGS + 1, embq_cpu()),
                            .output = embq_matrix(values, EMBQ_DTYPE_F32, BAGS, DIM, embq_cpu())};
  embq_feature feature = {.struct_size = sizeof feature};
  embq_lookup *lookup = NULL;
  embq_status status = embq_table_quantize(&feature.table, &row, &options, NULL);
  if (status == EMBQ_OK)
    status = embq_lookup_create(&lookup, &feature, 1, NULL);
  while (status == EMBQ_OK && times-- > 0)
    status = embq_lookup_run(lookup, &batch, NULL);
  embq_lookup_free(lookup);
  embq_table_free(feature.table);
  printf("%d\n", IDS * DIM);
  return status;
}

int main(int count, char **words) {
  if (count != 4)
    return 2;
  embq_format format;
  if (embq_set_num_threads(1) != EMBQ_OK || embq_format_parse(words[2], &format) != EMBQ_OK ||
      (strcmp(words[1], "lookup") == 0 ? look_up : quantize)(format, strtol(words[3], NULL, 10)))
    return (void)fprintf(stderr, "%s\n", embq_last_error()), 1;
}
