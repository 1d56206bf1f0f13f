/* A CUDA GPU as a device. Its tables have the layout of kernels/device_layout.h. */
#include "cuda/kernels/device_layout.h"
#include "cuda/operations.h"

static const embq_device_ops device_ops = {
    .count = embq_cuda_count_devices,
    .check = embq_cuda_check_device,
    .describe = embq_cuda_describe_device,
    .layout = embq_cuda_device_layout,
    .can_access_peer = embq_cuda_can_access_peer,
    .locate = embq_cuda_locate,
    .enter = embq_cuda_enter,
    .leave = embq_cuda_leave,
    .alloc = embq_cuda_alloc,
    .free = embq_cuda_free,
    .stream_create = embq_cuda_stream_create,
    .stream_free = embq_cuda_stream_free,
    .stream_wait = embq_cuda_stream_wait,
    .wait = embq_cuda_device_wait,
    .copy = embq_cuda_copy,
    .fill = embq_cuda_fill,
};

static const embq_queue_ops queue_ops = {
    .alloc_pinned = embq_cuda_alloc_pinned,
    .free_pinned = embq_cuda_free_pinned,
    .own_stream = embq_cuda_own_stream,
    .note_queued = embq_cuda_note_queued,
    .is_per_thread = embq_cuda_is_per_thread,
    .is_capturing = embq_cuda_is_capturing,
    .event_create = embq_cuda_event_create,
    .event_free = embq_cuda_event_free,
    .event_record = embq_cuda_event_record,
    .event_mark = embq_cuda_event_mark,
    .event_follow = embq_cuda_event_follow,
    .event_query = embq_cuda_event_query,
    .note_capture = embq_cuda_note_capture,
    .prepare_to_store = embq_cuda_prepare_to_store,
    .begin_store = embq_cuda_begin_store,
    .patch_map = embq_cuda_patch_map,
    .end_store = embq_cuda_end_store,
    .follow_stores = embq_cuda_follow_stores,
    .await_stores = embq_cuda_await_stores,
};

static const embq_nccl_ops nccl_ops = {
    .make_id = embq_cuda_nccl_make_id,
    .open = embq_cuda_nccl_open,
    .adopt = embq_cuda_nccl_adopt,
};

static const embq_hot_ops hot_ops = {
    .prepare = embq_cuda_load_hot_kernels,
    .read_counters = embq_cuda_read_hot_counters,
    .take_samples = embq_cuda_take_samples,
    .clear_tags = embq_cuda_clear_tags,
    .fill_slots = embq_cuda_fill_slots,
    .set_tags = embq_cuda_set_tags,
    .reload_slots = embq_cuda_reload_slots,
    .locate = embq_cuda_locate_rows,
};

static const embq_row_ops row_ops = {
    .table_init = embq_cuda_table_init,
    .unpack = embq_cuda_unpack,
    .dequantize = embq_cuda_dequantize,
    .scatter = embq_cuda_scatter,
    .prepack_checked = embq_cuda_prepack_checked,
    .quantize = embq_cuda_quantize,
    .quantize_mse = embq_cuda_quantize_mse,
    .prepack = embq_cuda_prepack,
};

static const embq_lookup_ops lookup_ops = {
    .create = embq_cuda_lookup_create,
    .free = embq_cuda_lookup_free,
    .run = embq_cuda_lookup_run,
    .peek = embq_cuda_lookup_peek,
    .collect = embq_cuda_lookup_collect,
    .workspace_size = embq_cuda_lookup_workspace_size,
    .place = embq_cuda_place,
    .expand = embq_cuda_expand,
    .prepare_to_resolve = embq_cuda_load_resolve_kernels,
    .resolve = embq_cuda_resolve,
};

static const embq_exchange_ops exchange_ops = {
    .prepare = embq_cuda_load_exchange_kernels,
    .pack = embq_cuda_pack,
    .trim = embq_cuda_trim,
    .encode = embq_cuda_encode,
    .assemble = embq_cuda_assemble,
};

static const embq_training_ops training_ops = {
    .observe = embq_cuda_observe,
    .move_ranges = embq_cuda_move_ranges,
    .mark_unclipped = embq_cuda_mark_unclipped,
    .mask_gradient = embq_cuda_mask_gradient,
};

static const embq_step_ops step_ops = {
    .prepare = embq_cuda_load_step_kernels,
    .scratch_bytes = embq_cuda_step_scratch_bytes,
    .set_rate = embq_cuda_set_rate,
    .fold = embq_cuda_fold,
    .spread = embq_cuda_spread,
    .seal = embq_cuda_seal,
    .confirm = embq_cuda_confirm,
    .group = embq_cuda_group,
    .measure = embq_cuda_measure,
    .update = embq_cuda_update,
    .draw = embq_cuda_draw,
};

static const embq_interaction_ops interaction_ops = {
    .create = embq_cuda_interaction_create,
    .free = embq_cuda_interaction_free,
    .workspace_size = embq_cuda_interaction_workspace_size,
    .run = embq_cuda_interaction_run,
};

const embq_backend embq_cuda_backend = {
    .is_asynchronous = true,
    .has_nccl = true,
    .keeps_hot_rows = true,
    .least_alignment = EMBQ_PIECE_BYTES,
    .layout_id = EMBQ_CUDA_LAYOUT_ID,
    .device = &device_ops,
    .queue = &queue_ops,
    .nccl = &nccl_ops,
    .hot = &hot_ops,
    .rows = &row_ops,
    .lookup = &lookup_ops,
    .exchange = &exchange_ops,
    .training = &training_ops,
    .step = &step_ops,
    .interaction = &interaction_ops,
};
