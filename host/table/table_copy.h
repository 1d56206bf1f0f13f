/* Copying between tables of any kind. */
#ifndef EMBQ_TABLE_TABLE_COPY_H
#define EMBQ_TABLE_TABLE_COPY_H

#include "host/table/table.h"

/* embq_table_copy_from, without naming the operation in its errors. */
embq_status embq_copy_table(const embq_table *source, embq_table *target);

#endif
