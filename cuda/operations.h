/* The CUDA backend's operations. host/backend says what each does. */
#ifndef EMBQ_CUDA_OPERATIONS_H
#define EMBQ_CUDA_OPERATIONS_H

#include "host/backend/backend.h"

/* GPUs past this many are not seen. */
enum { EMBQ_MAX_CUDA_DEVICES = 256 };

embq_status embq_cuda_count_devices(int32_t *count);
embq_status embq_cuda_check_device(int32_t index);
embq_status embq_cuda_describe_device(int32_t index, embq_device_info *info);
embq_status embq_cuda_can_access_peer(int32_t index, int32_t peer, bool *can);
embq_device embq_cuda_locate(const void *address, embq_device stated);

embq_status embq_cuda_enter(int32_t index);
void embq_cuda_leave(void);
void *embq_cuda_own_stream(void);
embq_status embq_cuda_note_queued(void *stream);
/* Waits for the work that the function above was told of. */
void embq_cuda_finish_queued(void);

void embq_cuda_note_capture(void);
embq_status embq_cuda_load_store_kernels(void);
embq_status embq_cuda_prepare_to_store(void);
embq_status embq_cuda_begin_store(void **stream);
embq_status embq_cuda_end_store(void);
embq_status embq_cuda_follow_stores(void *stream);
embq_status embq_cuda_await_stores(void);
embq_status embq_cuda_patch_map(const embq_map_block *blocks, const int64_t *targets, int64_t count,
                                embq_map_block *image, void *stream);

embq_status embq_cuda_alloc(int64_t bytes, void **memory);
void embq_cuda_free(void *memory);
embq_status embq_cuda_alloc_pinned(int64_t bytes, void **memory);
void embq_cuda_free_pinned(void *memory);
embq_status embq_cuda_stream_create(void **stream);
void embq_cuda_stream_free(void *stream);
embq_status embq_cuda_stream_wait(void *stream);
embq_status embq_cuda_device_wait(void);
embq_status embq_cuda_fill(void *memory, int byte, int64_t bytes, void *stream);
embq_status embq_cuda_copy(const embq_view *source, const embq_view *target, void *stream);

embq_status embq_cuda_table_init(const embq_storage *table, void *stream);
embq_status embq_cuda_unpack(const embq_storage *table, int64_t first_row,
                             const embq_row_view *target, void *stream);
embq_status embq_cuda_dequantize(const embq_row_view *source, const embq_view *values,
                                 void *stream);
embq_status embq_cuda_observe(const embq_observing_job *job, int64_t *bad_row, void *stream);
embq_status embq_cuda_move_ranges(const embq_range_move *move, int64_t *bad_id, void *stream);
embq_status embq_cuda_mark_unclipped(const embq_observing_job *job, void *stream);
embq_status embq_cuda_mask_gradient(const embq_masking_job *job, void *stream);
embq_status embq_cuda_scatter(const embq_row_view *source, const embq_storage *table,
                              const int64_t *targets, void *stream);
embq_status embq_cuda_quantize(const embq_view *values, const embq_observed *ranges,
                               const embq_row_view *target, int64_t *bad_row, void *stream);
embq_status embq_cuda_quantize_mse(const embq_view *values, const embq_row_view *target,
                                   int64_t *bad_row, void *stream);
embq_status embq_cuda_prepack(const embq_row_view *source, const embq_storage *table,
                              int64_t first_row, int64_t *bad_row, void *stream);
embq_status embq_cuda_prepack_checked(const embq_row_view *source, const embq_storage *table,
                                      int64_t first_row, void *stream);

embq_status embq_cuda_lookup_create(const embq_lookup_spec *spec, void **state);
void embq_cuda_lookup_free(void *state);
embq_status embq_cuda_lookup_run(void *state, const embq_lookup_job *job, embq_fault_report *seen,
                                 void *stream);
embq_status embq_cuda_place(void *state, const embq_lookup_job *job, const embq_place_list *list,
                            void *stream);
embq_status embq_cuda_expand(void *state, const embq_expand_job *job, embq_fault_report *seen,
                             void *stream);
embq_status embq_cuda_load_resolve_kernels(void);
embq_status embq_cuda_resolve(void *state, const embq_resolve_job *job,
                              const embq_lookup_job *batch, embq_fault_report *seen, void *stream);
int64_t embq_cuda_lookup_workspace_size(const void *state, bool is_uneven);
void embq_cuda_lookup_peek(void *state, embq_fault *fault);
embq_status embq_cuda_lookup_collect(void *state, embq_fault_report *report, void *stream);

embq_status embq_cuda_load_exchange_kernels(void);
embq_status embq_cuda_pack(void *state, const embq_exchange_job *job, const embq_lookup_job *batch,
                           embq_fault_report *seen, void *stream);
embq_status embq_cuda_trim(void *owned_state, const embq_lookup_job *owned, void *stream);
embq_status embq_cuda_encode(void *state, const embq_exchange_job *job, void *stream);
embq_status embq_cuda_assemble(void *state, const embq_exchange_job *job,
                               const embq_lookup_job *batch, embq_fault_report *seen, void *stream);

embq_status embq_cuda_load_step_kernels(void);
int64_t embq_cuda_step_scratch_bytes(const embq_step_sizes *sizes);
embq_status embq_cuda_set_rate(const embq_step_job *job, float learning_rate, void *stream);
embq_status embq_cuda_fold(void *state, const embq_step_job *job, const embq_expand_job *expansion,
                           const embq_lookup_job *batch, embq_fault_report *seen, void *stream);
embq_status embq_cuda_spread(const embq_step_job *job, const embq_lookup_job *batch, void *stream);
embq_status embq_cuda_seal(const embq_arrival_job *job, void *stream);
embq_status embq_cuda_confirm(const embq_arrival_job *job, void *stream);
embq_status embq_cuda_group(void *state, const embq_step_job *job, const embq_lookup_job *ids,
                            embq_fault_report *seen, void *stream);
embq_status embq_cuda_measure(void *state, const embq_step_job *job, void *stream);
embq_status embq_cuda_update(void *state, const embq_step_job *job, embq_fault_report *seen,
                             void *stream);
embq_status embq_cuda_draw(const embq_draw_job *job, void *stream);

embq_status embq_cuda_load_hot_kernels(void);
embq_status embq_cuda_read_hot_counters(const embq_hot_image *hot, embq_hot_counters *counters,
                                        void *stream);
embq_status embq_cuda_take_samples(const embq_hot_image *hot, uint32_t first, uint32_t count,
                                   uint32_t *samples, void *stream);
embq_slot_step embq_cuda_clear_tags, embq_cuda_fill_slots, embq_cuda_set_tags;
embq_status embq_cuda_reload_slots(const embq_hot_image *hot, void *stream);
embq_status embq_cuda_locate_rows(const embq_locate_job *job, const embq_lookup_job *owned,
                                  void *stream);

embq_status embq_cuda_interaction_create(void **state);
void embq_cuda_interaction_free(void *state);
int64_t embq_cuda_interaction_workspace_size(int32_t vectors, int64_t vector_bytes,
                                             int64_t samples);
embq_status embq_cuda_interaction_run(void *state, const embq_interaction_job *job, void *stream);

bool embq_cuda_is_per_thread(const void *stream);
embq_status embq_cuda_is_capturing(void *stream, bool *capturing);
embq_status embq_cuda_event_mark(void *event, void *stream);
embq_status embq_cuda_event_create(void **event);
void embq_cuda_event_free(void *event);
embq_status embq_cuda_event_record(void *event, void *stream);
embq_status embq_cuda_event_follow(void *event, void *stream);
embq_status embq_cuda_event_query(void *event, bool *reached);

embq_status embq_cuda_nccl_make_id(embq_nccl_id *id);
embq_status embq_cuda_nccl_open(embq_transport *transport, const embq_nccl_id *id, bool blocking);
embq_status embq_cuda_nccl_adopt(embq_transport *transport, void *comm);

#endif
