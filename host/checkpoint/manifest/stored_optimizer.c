#include "host/checkpoint/manifest/stored_optimizer.h"

#include "host/base/error.h"
#include "host/base/text.h"
#include "host/format/optimizing.h"

#include <float.h>
#include <string.h>

const char *const embq_optimizer_names[] = {"sgd", "rowwise_adagrad", NULL};

json_t *embq_optimizer_to_attributes(const embq_stored_optimizer *settings) {
  return embq_json_put(json_pack("{s:s, s:f, s:I}", "optimizer.kind",
                                 embq_optimizer_names[settings->kind], "optimizer.eps",
                                 (double)settings->eps, "optimizer.step",
                                 (json_int_t)settings->steps),
                       "optimizer.seed", embq_hash_to_json(settings->seed));
}

json_t *embq_remainder_attributes(const embq_stored_table *owner) {
  return json_pack("{s:s, s:s}", "remainder.table", owner->name, "remainder.format",
                   embq_format_name(owner->format));
}

bool embq_names_optimizer(const json_t *attributes) {
  return json_object_get(attributes, "optimizer.kind");
}

bool embq_has_stored_optimizer(const embq_stored_table *table) {
  return embq_names_optimizer(table->attributes);
}

embq_status embq_read_stored_optimizer(const embq_stored_table *table,
                                       embq_stored_optimizer *settings) {
  if (!embq_has_stored_optimizer(table))
    return EMBQ_FAIL_ARGUMENT("it was saved without an optimizer");
  const char *kind = json_string_value(json_object_get(table->attributes, "optimizer.kind"));
  const double eps = json_number_value(json_object_get(table->attributes, "optimizer.eps"));
  const json_t *steps = json_object_get(table->attributes, "optimizer.step");
  int choice = 0;
  settings->steps = json_integer_value(steps);
  if (!kind || embq_parse_choice(kind, embq_optimizer_names, &choice) != EMBQ_OK ||
      !(eps >= FLT_TRUE_MIN && eps <= FLT_MAX) || !json_is_integer(steps) || settings->steps < 0 ||
      settings->steps > EMBQ_MOST_STEPS ||
      !embq_parse_hex(json_object_get(table->attributes, "optimizer.seed"), EMBQ_HASH_DIGITS,
                      &settings->seed))
    return EMBQ_FAIL(EMBQ_ERROR_FILE, "its optimizer's settings are damaged, or of a later embq");
  settings->kind = (embq_optimizer_kind)choice;
  settings->eps = (float)eps;
  return EMBQ_OK;
}

embq_status embq_check_remainder(const embq_stored_table *remainder, embq_format format) {
  const char *stored =
      json_string_value(json_object_get(remainder->attributes, "remainder.format"));
  return stored && strcmp(stored, embq_format_name(format)) == 0
             ? EMBQ_OK
             : EMBQ_FAIL_ARGUMENT("its remainder is that of %s rows, but the table is %s",
                                  stored ? stored : "other", embq_format_name(format));
}

/* An earlier embq may have resized either alone. It is then an ordinary table. */
void embq_link_remainders(embq_manifest *manifest) {
  for (int64_t index = manifest->count - 1; index > 0; index--) {
    embq_stored_table *remainder = &manifest->tables[index];
    const char *name = json_string_value(json_object_get(remainder->attributes, "remainder.table"));
    const int64_t found = name ? embq_name_index_find(&manifest->names, name) : -1;
    if (found < 0 || found >= index)
      return;
    embq_stored_table *owner = &manifest->tables[found];
    if (remainder->format != EMBQ_FORMAT_INT8H || remainder->dim != owner->dim ||
        remainder->rows > owner->rows || remainder->remainder || owner->remainder)
      return;
    owner->remainder = index;
    remainder->is_remainder = true;
    manifest->remainder_count++;
  }
}
