/* The CPU backend's operations that have files of their own. backend.h describes them. */
#ifndef EMBQ_CPU_OPERATIONS_H
#define EMBQ_CPU_OPERATIONS_H

#include "host/backend/backend.h"

/* Elements of work that repay waking a thread. */
enum { EMBQ_CPU_GRAIN_ELEMENTS = 1 << 18 };

embq_status embq_cpu_observe(const embq_observing_job *job, int64_t *bad_row, void *stream);
embq_status embq_cpu_move_ranges(const embq_range_move *move, int64_t *bad_id, void *stream);
embq_status embq_cpu_mark_unclipped(const embq_observing_job *job, void *stream);
embq_status embq_cpu_mask_gradient(const embq_masking_job *job, void *stream);
embq_status embq_cpu_scatter(const embq_row_view *source, const embq_storage *table,
                             const int64_t *targets, void *stream);
embq_status embq_cpu_quantize(const embq_view *values, const embq_observed *ranges,
                              const embq_row_view *target, int64_t *bad_row, void *stream);
embq_status embq_cpu_quantize_mse(const embq_view *values, const embq_row_view *target,
                                  int64_t *bad_row, void *stream);
embq_status embq_cpu_dequantize(const embq_row_view *source, const embq_view *values, void *stream);
embq_status embq_cpu_prepack(const embq_row_view *source, const embq_storage *table,
                             int64_t first_row, int64_t *bad_row, void *stream);
embq_status embq_cpu_unpack(const embq_storage *table, int64_t first_row,
                            const embq_row_view *target, void *stream);

embq_status embq_cpu_lookup_create(const embq_lookup_spec *spec, void **state);
void embq_cpu_lookup_free(void *state);
embq_status embq_cpu_lookup_run(void *state, const embq_lookup_job *job, embq_fault_report *seen,
                                void *stream);
embq_status embq_cpu_place(void *state, const embq_lookup_job *job, const embq_place_list *list,
                           void *stream);
embq_status embq_cpu_expand(void *state, const embq_expand_job *job, embq_fault_report *seen,
                            void *stream);
embq_status embq_cpu_resolve(void *state, const embq_resolve_job *job, const embq_lookup_job *batch,
                             embq_fault_report *seen, void *stream);
embq_status embq_cpu_lookup_collect(void *state, embq_fault_report *report, void *stream);

embq_status embq_cpu_pack(void *state, const embq_exchange_job *job, const embq_lookup_job *batch,
                          embq_fault_report *seen, void *stream);
embq_status embq_cpu_trim(void *owned_state, const embq_lookup_job *owned, void *stream);
embq_status embq_cpu_encode(void *state, const embq_exchange_job *job, void *stream);
embq_status embq_cpu_assemble(void *state, const embq_exchange_job *job,
                              const embq_lookup_job *batch, embq_fault_report *seen, void *stream);

int64_t embq_cpu_step_scratch_bytes(const embq_step_sizes *sizes);
embq_status embq_cpu_seal(const embq_arrival_job *job, void *stream);
embq_status embq_cpu_confirm(const embq_arrival_job *job, void *stream);
embq_status embq_cpu_set_rate(const embq_step_job *job, float learning_rate, void *stream);
embq_status embq_cpu_fold(void *state, const embq_step_job *job, const embq_expand_job *expansion,
                          const embq_lookup_job *batch, embq_fault_report *seen, void *stream);
embq_status embq_cpu_spread(const embq_step_job *job, const embq_lookup_job *batch, void *stream);
embq_status embq_cpu_group(void *state, const embq_step_job *job, const embq_lookup_job *ids,
                           embq_fault_report *seen, void *stream);
embq_status embq_cpu_measure(void *state, const embq_step_job *job, void *stream);
embq_status embq_cpu_update(void *state, const embq_step_job *job, embq_fault_report *seen,
                            void *stream);
embq_status embq_cpu_draw(const embq_draw_job *job, void *stream);

embq_status embq_cpu_interaction_run(void *state, const embq_interaction_job *job, void *stream);

#endif
