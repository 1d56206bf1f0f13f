#include "tests/triton/traffic.h"

#include "tests/support/files.h"
#include "tests/support/keys.h"

#include <stdlib.h>
#include <time.h>

enum { WIDE, KEYED, NARROW, TABLE_COUNT, MOST_DIM = 4, PADDING = -1 };

static const int64_t DIMS[TABLE_COUNT] = {4, 2, 3};
static const int TABLE_OF[FEATURES] = {WIDE, KEYED, WIDE, NARROW, NARROW, KEYED};
static const char *const OUTPUTS[] = {"pooled", "first", "second", "keyed", "checkpoint_version",
                                      NULL};
static const char FEATURE_LIST[] =
    "{'features': [{'table': 'wide', 'padding_id': -1.0}, {'table': 'keyed', 'pooling': 'mean'}, "
    "{'table': 'alias'}, "
    "{'table': 'narrow', 'pooling': 'none', 'output': 'first', 'max_ids': 1.8e1}, "
    "{'table': 'narrow', 'pooling': 'none', 'output': 'second'}, {'table': 'keyed', 'pooling': "
    "'none'}]}";

/* Row r last changed in the latest version that is r modulo ROWS. */
static float value_of(int table, int64_t row, int64_t column, int64_t version) {
  const int64_t changed = version >= row ? version - (version - row) % ROWS : 0;
  return (float)(INT64_C(1000) * table + 10 * row + column +
                 (column == DIMS[table] - 1 ? 4096 * changed : 0));
}

static embq_table *table_at(int table, int64_t version) {
  float values[ROWS * MOST_DIM];
  for (int64_t at = 0; at < ROWS * DIMS[table]; at++)
    values[at] = value_of(table, at / DIMS[table], at % DIMS[table], version);
  const embq_view view = embq_matrix(values, EMBQ_DTYPE_F32, ROWS, DIMS[table], embq_cpu());
  embq_table *made;
  OK(embq_table_quantize(&made, &view, PLACING(.format = EMBQ_FORMAT_FP32), NULL));
  return made;
}

void publish_version(int64_t version, const embq_save_options *options) {
  const embq_device served = target;
  target = embq_cpu();
  int64_t keys[ROWS];
  for (int64_t row = 0; row < ROWS; row++)
    keys[row] = key_of(row);
  embq_table *tables[] = {
      table_at(WIDE, version), mapped(table_at(KEYED, version), KEYS((numbers){keys, ROWS})),
      table_at(NARROW, version), blank_table(EMBQ_FORMAT_INT4, 1 << 30, 64, embq_meta())};
  OK(save_tables("c",
                 TABLES({"wide", tables[WIDE]}, {"alias", tables[WIDE]}, {"keyed", tables[KEYED]},
                        {"narrow", tables[NARROW]}, {"unused", tables[TABLE_COUNT]}),
                 options));
  for (int table = 0; table <= TABLE_COUNT; table++)
    embq_table_free(tables[table]);
  target = served;
}

void begin_with_a_checkpoint(void) {
  enter_scratch_folder();
  publish_version(0, NULL);
}

bool try_to_serve(int32_t ranks, int instances, const char *const *parameters) {
  const bool on_gpus = target.kind == EMBQ_DEVICE_CUDA;
  if (on_gpus && ranks > target.index + 1)
    cr_skip_test("it needs %d GPUs", ranks);
  char *devices = NULL;
  for (int32_t rank = 0; rank < ranks; rank++)
    devices = text_of("%s%s%s", rank ? devices : "", rank ? "," : "",
                      embq_device_to_name(on_gpus ? embq_cuda(target.index - rank) : target).text);
  const char *all[32] = {
      "checkpoint",  "c",  "devices", devices, "features", double_quoted(FEATURE_LIST),
      "max_samples", "20", "max_ids", "200",   "poll_ms",  "1"};
  for (const char **next = all + 12; *parameters;)
    *next++ = *parameters++;
  return load_model(all, instances);
}

question random_question(embq_random *random, batch_form form, int64_t samples, bool has_weights) {
  question made = {form, has_weights, .samples = samples};
  for (int feature = 0; feature < FEATURES; feature++) {
    const bool is_free = form == WITH_INVERSE || (form == ONE_OR_ALL && feature >= POOLED_FEATURES);
    const bool is_shared = form == ONE_OR_ALL && feature > 0 && random_between(random, 0, 1);
    const int64_t bags = made.sizes[feature] = is_free     ? random_between(random, 1, MOST_SAMPLES)
                                               : is_shared ? 1
                                                           : samples;
    for (int64_t sample = 0; feature < POOLED_FEATURES && sample < samples; sample++)
      made.inverse[feature * samples + sample] = is_free     ? random_between(random, 0, bags - 1)
                                                 : is_shared ? 0
                                                             : sample;
    for (int64_t bag = 0; bag < bags; bag++, made.bags++) {
      made.offsets[made.bags + 1] =
          made.offsets[made.bags] + random_between(random, bag == 0, LONGEST_BAG);
      for (int64_t at = made.offsets[made.bags]; at < made.offsets[made.bags + 1]; at++) {
        const int64_t row = random_between(random, feature == 0 ? PADDING : 0, ROWS - 1);
        made.ids[at] = TABLE_OF[feature] == KEYED ? key_of(row) : row;
        made.weights[at] = has_weights ? (float)random_between(random, -2, 2) : 1;
      }
    }
  }
  return made;
}

static int64_t first_bag_of(const question *asked, int feature) {
  int64_t bag = 0;
  while (feature > 0)
    bag += asked->sizes[--feature];
  return bag;
}

int64_t first_id_of(const question *asked, int feature) {
  return asked->offsets[first_bag_of(asked, feature)];
}

TRITONBACKEND_Request request_for(const question *asked, embq_device device, uint32_t pieces) {
  TRITONBACKEND_Request request = {.wanted = OUTPUTS, .version = -1};
  give_input(&request, TRITON_IDS, asked->ids, asked->offsets[asked->bags], device, pieces);
  give_input(&request, TRITON_OFFSETS, asked->offsets, asked->bags + 1, device, pieces);
  if (asked->has_weights)
    give_input(&request, TRITON_WEIGHTS, asked->weights, first_id_of(asked, POOLED_FEATURES),
               device, pieces);
  if (asked->form != EVEN)
    give_input(&request, TRITON_BATCH_SIZES, asked->sizes, FEATURES, device, pieces);
  if (asked->form == WITH_INVERSE)
    give_input(&request, TRITON_INVERSE, asked->inverse, POOLED_FEATURES * asked->samples, device,
               pieces);
  return request;
}

static float value_for(int feature, int64_t id, int64_t column, int64_t version) {
  int64_t row = TABLE_OF[feature] == KEYED ? 0 : id;
  while (TABLE_OF[feature] == KEYED && key_of(row) != id)
    row++;
  return id == PADDING && feature == 0 ? 0 : value_of(TABLE_OF[feature], row, column, version);
}

static float pooled_value(const question *asked, int feature, int64_t sample, int64_t column,
                          int64_t version) {
  const int64_t *bag = asked->offsets + first_bag_of(asked, feature) +
                       asked->inverse[feature * asked->samples + sample];
  float sum = 0;
  for (int64_t at = bag[0]; at < bag[1]; at++)
    sum += asked->weights[at] * value_for(feature, asked->ids[at], column, version);
  return TABLE_OF[feature] == KEYED && bag[1] > bag[0] ? sum / (float)(bag[1] - bag[0]) : sum;
}

static void expect_floats(const TRITONBACKEND_Request *request, const char *name,
                          const float *expected, int64_t rows, int64_t columns) {
  const int64_t *shape;
  float *values = output_of(request, name, &shape);
  bool is_wanted = false;
  for (const char *const *wanted = request->wanted; *wanted; wanted++)
    is_wanted |= strcmp(*wanted, name) == 0;
  cr_assert(is_wanted == (values != NULL), "%s", name);
  bool is_right = !values || (shape[0] == 1 && shape[1] == rows && shape[2] == columns);
  for (int64_t at = 0; values && is_right && at < rows * columns; at++)
    is_right = values[at] == expected[at];
  free(values);
  cr_assert(is_right, "[%s] %s differs", what_is_tried(), name);
}

void expect_answer(TRITONBACKEND_Request *request, const question *asked) {
  cr_assert(request->code == 0, "[%s] %s", what_is_tried(), request->error);
  float expected[MOST_IDS * MOST_DIM];
  float *next = expected;
  for (int64_t sample = 0; sample < asked->samples; sample++)
    for (int feature = 0; feature < POOLED_FEATURES; feature++)
      for (int64_t column = 0; column < DIMS[TABLE_OF[feature]]; column++)
        *next++ = pooled_value(asked, feature, sample, column, request->version);
  expect_floats(request, "pooled", expected, asked->samples, 2 * DIMS[WIDE] + DIMS[KEYED]);
  for (int feature = POOLED_FEATURES; feature < FEATURES; feature++) {
    const int64_t first = first_id_of(asked, feature);
    const int64_t rows = first_id_of(asked, feature + 1) - first;
    const int64_t dim = DIMS[TABLE_OF[feature]];
    for (int64_t at = 0; at < rows * dim; at++)
      expected[at] = value_for(feature, asked->ids[first + at / dim], at % dim, request->version);
    expect_floats(request, OUTPUTS[feature - POOLED_FEATURES + 1], expected, rows, dim);
  }
  const int64_t *shape;
  int64_t *version = output_of(request, "checkpoint_version", &shape);
  const bool agrees = version ? *version == request->version : request->wanted != OUTPUTS;
  free(version);
  cr_assert(agrees && request->version >= 0);
  free_request(request);
}

void expect_error(TRITONBACKEND_Request *request, triton_code code, const char *const *texts,
                  const char *place) {
  expect_mentions(request->error, texts, place);
  cr_assert(request->code == (int)code, "%s: the code is %d", place, request->code);
  free_request(request);
}

void wait_a_moment(int tries, const char *condition) {
  cr_assert(tries < 60000, "never: %s", condition);
  (void)nanosleep(&(struct timespec){0, 1000000}, NULL);
}
