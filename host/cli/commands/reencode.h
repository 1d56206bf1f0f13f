/* Moving quantized rows from one layout to another, through a table that checks them. */
#ifndef EMBQ_CLI_COMMANDS_REENCODE_H
#define EMBQ_CLI_COMMANDS_REENCODE_H

#include "embq/table.h"
#include "host/base/error.h"

static inline embq_status cli_reencode(const embq_prepack_source *source,
                                       const embq_table_options *options, embq_layout layout,
                                       const embq_view *rows) {
  embq_table *table;
  EMBQ_TRY(embq_table_prepack(&table, source, options, NULL));
  const embq_status status = embq_table_export(table, 0, layout, rows, NULL);
  embq_table_free(table);
  return status;
}

#endif
