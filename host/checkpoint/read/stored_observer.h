/* An observer in a checkpoint: its settings as its table's attributes, and its ranges as two row
 * tensors. */
#ifndef EMBQ_CHECKPOINT_READ_STORED_OBSERVER_H
#define EMBQ_CHECKPOINT_READ_STORED_OBSERVER_H

#include "embq/observer.h"
#include "host/checkpoint/manifest/manifest.h"

/* Gives the pending manifest's table `index` an observer's attributes, which the caller releases,
 * and appends its row tensors, cut where the table's rows are. */
embq_status embq_pending_add_observer(embq_manifest *pending, int64_t index,
                                      embq_observer *observer);

/* Whether it has rows of such a row tensor, and reading them. */
embq_status embq_check_observer_has(embq_observer *observer, const embq_region *region);
embq_status embq_read_observer_rows(embq_observer *observer, const embq_stored_table *tensor,
                                    int64_t first_row, const embq_view *rows);

/* Whether the table was saved with one, and if so for which format. */
bool embq_stored_observer_format(const embq_stored_table *table, embq_format *format);

#endif
