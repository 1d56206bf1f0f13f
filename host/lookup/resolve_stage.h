/* The stage that turns ids into row numbers, in a lookup of which any table has a mapping or hot
 * rows. */
#ifndef EMBQ_LOOKUP_RESOLVE_STAGE_H
#define EMBQ_LOOKUP_RESOLVE_STAGE_H

#include "host/lookup/stages.h"

/* Once the features are listed: if the stage is needed, it readies the spec for the later stages,
 * and puts each mapping on the lookup's device. `plan` may be NULL. */
embq_status embq_prepare_resolving(embq_lookup *lookup, const embq_plan *plan);

/* Adds the stage if it is needed. It comes after the uneven stage. */
void embq_add_resolve_stage(embq_lookup *lookup);

/* Adds that of `lookup`, if it has one, to stages that never free it. */
void embq_borrow_resolve_stage(embq_lookup *borrower, const embq_lookup *lookup);

/* `direct` has the features that are pooled from the caller's batch. The stage locates their hot
 * rows, and leaves those of the others to their owners. */
embq_status embq_finish_resolve_stage(embq_lookup *lookup, const embq_lookup_spec *direct,
                                      const embq_scope *scope);

/* Mixes in the mappings' entries, which all ranks must have alike. */
embq_status embq_mix_mappings(const embq_lookup *lookup, uint64_t *fingerprint);

#endif
