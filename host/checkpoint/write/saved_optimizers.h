/* Adding the state of a save's optimizers to its pending manifest. */
#ifndef EMBQ_CHECKPOINT_WRITE_SAVED_OPTIMIZERS_H
#define EMBQ_CHECKPOINT_WRITE_SAVED_OPTIMIZERS_H

#include "host/checkpoint/write/saved_entry.h"

/* Checks the options' optimizers, and waits for their steps. */
embq_status embq_await_optimizers(const embq_save_options *options);

/* Once the manifest has all its other tables, and no row tensor: gives the trained ones their
 * attributes, and appends their remainders both to it and to `entries`. `tables` finds an entry by
 * its table's address. The caller releases the attributes, and the entries' names. */
embq_status embq_pending_add_optimizers(embq_manifest *pending, embq_saved_entry *entries,
                                        const embq_address_index *tables,
                                        const embq_save_options *options);

#endif
