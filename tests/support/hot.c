#include "tests/support/hot.h"

#include "host/format/hot_image.h"

int64_t bytes_of_sets(embq_format format, int64_t dim, int64_t sets) {
  size_t bytes[2];
  for (int rows = 0; rows < 2; rows++)
    OK(embq_table_memory_size(rows, dim, PLACING(format, .device = embq_cuda(0)), &bytes[rows],
                              NULL));
  return embq_hot_bytes(sets, (int64_t)(bytes[1] - bytes[0]));
}

embq_table *offloaded(const embq_table *source, int64_t sets) {
  const embq_table_info info = info_of(source);
  embq_table *table;
  OK(embq_table_to(
      &table, source,
      PLACING(.device = target, .hot_bytes = bytes_of_sets(info.format, info.dim, sets)), NULL));
  cr_assert(hot_info_of(table).slots == sets * EMBQ_SET_SLOTS);
  return owned(table);
}

test_table offloaded_rows(test_table source, int64_t sets) {
  source.handle = offloaded(owned(source.handle), sets);
  return source;
}

embq_hot_info hot_info_of(const embq_table *table) {
  embq_hot_info info = {.struct_size = sizeof info};
  OK(embq_table_get_hot_info(table, &info));
  return info;
}

embq_status set_hot(embq_table *table, numbers rows) {
  const embq_view list = host_list(rows);
  return embq_table_set_hot(table, &list);
}

numbers hot_rows_of(const embq_table *table) {
  numbers rows = counting(0, hot_info_of(table).slots);
  const embq_view list = host_list(rows);
  OK(embq_table_export_hot(table, &list, &rows.count));
  return rows;
}

numbers counting(int64_t first, int64_t count) {
  int64_t *list = temporary(count * 8);
  for (int64_t index = 0; index < count; index++)
    list[index] = first + index;
  return (numbers){list, count};
}
