/* Laying tables out as a plan gives them to one rank. */
#ifndef EMBQ_MODEL_PLACING_H
#define EMBQ_MODEL_PLACING_H

#include "host/plan/plan.h"
#include "host/table/table.h"

/* Makes a table that is all on meta. The rank's own shards have `device` as their home. */
embq_status embq_new_planned(embq_table **table, const embq_plan *plan,
                             const embq_planned_table *planned, int32_t rank, embq_device device);

/* The same with the values of `source`. It gives `source` itself, retained, if that already lies
 * so.
 */
embq_status embq_place_table(embq_table **table, embq_table *source, const embq_plan *plan,
                             const embq_planned_table *planned, int32_t rank, embq_device device);

#endif
