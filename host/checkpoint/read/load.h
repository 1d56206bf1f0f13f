/* Giving the tables of a model the values of a checkpoint. */
#ifndef EMBQ_CHECKPOINT_READ_LOAD_H
#define EMBQ_CHECKPOINT_READ_LOAD_H

#include "host/checkpoint/read/checkpoint_read.h"
#include "host/model/model.h"

/* Checks the options that every load has, and gives their device its default. */
embq_status embq_read_load_options(const embq_load_options *options, embq_load_options *ours);

/* The part of a stored table that checked options ask for. */
embq_status embq_wanted_region(const embq_stored_table *stored, const embq_load_options *options,
                               embq_region *region);

/* embq_model_load_into, for checked options. With EMBQ_LOAD_MAP the tables are new and on meta, and
 * are only fit to be freed if it fails. */
embq_status embq_load_entries(const embq_model_entry *entries, int64_t count,
                              const embq_checkpoint *checkpoint, const embq_load_options *options);

/* Fails as a load would if names that share rows in the model differ in the checkpoint. */
embq_status embq_check_ties(const embq_model *model, const embq_checkpoint *checkpoint,
                            bool rows_only);

/* As embq_model_load, for the tables that have these names, or with NULL for all. */
embq_status embq_load_named(embq_model **model, const embq_checkpoint *checkpoint,
                            const char *const *names, int64_t count,
                            const embq_load_options *options);

#endif
