/* An owner's *inbox* is an array of int32 with each rank's request in turn. A request is the
 * offsets of all the owner's routes then their ids, and then any weights. The offsets are positions
 * in the inbox, so one ordinary lookup reads it in place. It is one message, since NCCL before 2.29
 * can hang on several to one peer in a group.
 *
 * A result message has a row for each sample, with the results of all the owner's routes side by
 * side. The lookup writes the messages itself unless they are int8, or it also serves replicated
 * tables. Then it writes fp32 into a scratch matrix, which is encoded.
 *
 * With no pooling, a route's ids are cut into *slots* of equal length, each looked up like a
 * feature with one id a bag. The owner's offsets then simply count up, and none are sent.
 *
 * Replicated tables that take routes belong to a made-up last owner, whose only client is this
 * rank. Their results stay in the scratch matrix. */
#include "host/lookup/exchange_buffers.h"

#include "host/base/error.h"
#include "host/base/memory.h"
#include "host/plan/messages.h"

#include <stdlib.h>

enum { SECTION_ALIGNMENT = 256, WORD_BYTES = sizeof(int32_t) };

/* The fields named `_at` are offsets in the block of memory. */
typedef struct owner {
  int64_t offset_words;
  int64_t id_words;
  int64_t weight_words;
  int64_t row_bytes;
  int64_t slots;
  int64_t request_at;
  int64_t results_at;
} owner;

/* What is known of a route before there is memory. */
typedef struct piece {
  int32_t feature;
  int64_t shard;
  int32_t owner;
  bool partial;
  embq_format format;
  int64_t slots;
  int64_t offset_word; /* among its owner's offsets, ids and result bytes */
  int64_t id_word;
  int64_t result_byte;
  int64_t notes_at; /* its counts, or with no pooling its offsets */
} piece;

typedef struct drafting {
  const embq_layout_request *request;
  embq_exchange_layout *layout;
  bool pooled;
  int32_t local; /* the owner of replicated tables */
  int64_t slot_rows;
  owner *owners;
  piece *pieces;
  int64_t piece_count;
  int64_t piece_capacity;
  bool encodes;
  int64_t bytes; /* reserved so far */
  int64_t inbox_words;
  int64_t inbox_at;
  int64_t counting_at;
  int64_t outbox_at;
  int64_t scratch_at;
  int64_t scratch_row_bytes;
  int64_t scratch_used;
  /* The descriptors are built in `host`, and copied to the start of the block. */
  uint8_t *host;
  int64_t host_bytes;
  embq_route *routes;
  embq_segment *segments;
  int32_t *first_segments;
  embq_encoded_slot *slots;
} drafting;

static int64_t reserve(drafting *draft, int64_t bytes) {
  const int64_t at = draft->bytes;
  draft->bytes += embq_round_up(bytes, SECTION_ALIGNMENT);
  return at;
}

static const embq_region *region_of(const drafting *draft, const piece *route) {
  return &draft->request->features[route->feature].planned->regions[route->shard];
}

static int64_t request_words(const owner *of) {
  return of->offset_words + of->id_words + of->weight_words;
}

/* Where the request of `client` starts in the inbox of `index`. */
static int64_t request_position(const drafting *draft, int32_t index, int32_t client) {
  const embq_layout_request *request = draft->request;
  const owner *holder = &draft->owners[index == draft->local ? request->rank : index];
  return (index == draft->local ? request->ranks : client) *
         embq_round_up(request_words(holder), 4);
}

static int64_t message_stride(const drafting *draft, const owner *of) {
  return embq_round_up(draft->slot_rows * of->row_bytes, SECTION_ALIGNMENT);
}

/* With unequal capacities, about four slots a feature waste little of the last ones. */
static int64_t choose_slot_rows(const embq_layout_request *request) {
  const int64_t features = request->lookup->feature_count;
  int64_t total = 0;
  bool all_equal = true;
  for (int64_t index = 0; index < features; index++) {
    total += request->features[index].capacity;
    all_equal &= request->features[index].capacity == request->features->capacity;
  }
  return request->lookup->pooled ? request->samples
                                 : embq_ceil_div(total, all_equal ? features : 4 * features);
}

static embq_status add_piece(drafting *draft, int32_t feature, int64_t shard) {
  const embq_routed_feature *routed = &draft->request->features[feature];
  const embq_planned_table *table = routed->planned;
  const bool is_local = table->placement == EMBQ_PLACE_REPLICATE;
  const embq_region *region = &table->regions[shard];
  if (region->rows > INT32_MAX)
    return EMBQ_FAIL_ARGUMENT("table '%s' needs more shards by row, since one has at most %d rows",
                              table->name, INT32_MAX);
  EMBQ_TRY_ALLOC_MORE(draft->pieces, draft->piece_count + 1, &draft->piece_capacity);
  piece *route = &draft->pieces[draft->piece_count++];
  *route = (piece){feature, shard, is_local ? draft->local : table->ranks[shard],
                   .partial = draft->pooled && region->rows < table->rows};
  route->format = embq_result_format(draft->request->wire, route->partial || is_local);
  route->slots = draft->pooled ? 1 : embq_ceil_div(routed->capacity, draft->slot_rows);
  owner *holder = &draft->owners[route->owner];
  route->offset_word = holder->offset_words;
  route->id_word = holder->id_words;
  route->result_byte = holder->row_bytes;
  holder->offset_words += draft->pooled ? draft->request->samples + 1 : 0;
  holder->id_words += draft->pooled ? routed->capacity : route->slots * draft->slot_rows;
  holder->weight_words = draft->request->weighted ? holder->id_words : 0;
  holder->row_bytes += route->slots * embq_result_bytes(route->format, region->columns);
  holder->slots += route->slots;
  return EMBQ_OK;
}

static embq_status list_pieces(drafting *draft) {
  const embq_layout_request *request = draft->request;
  EMBQ_TRY_ALLOC(draft->owners, embq_alloc_array(request->ranks + 1, sizeof *draft->owners));
  for (int32_t feature = 0; feature < request->lookup->feature_count; feature++) {
    const embq_planned_table *table = request->features[feature].planned;
    for (int64_t shard = 0; table && shard < table->shard_count; shard++)
      if (embq_shard_serves(table, shard))
        EMBQ_TRY(add_piece(draft, feature, shard));
  }
  return EMBQ_OK;
}

/* How many ranks' requests this rank serves for a route. */
static int32_t clients_of(const drafting *draft, const piece *route) {
  return route->owner == draft->local           ? 1
         : route->owner == draft->request->rank ? draft->request->ranks
                                                : 0;
}

static void choose_encoding(drafting *draft) {
  for (const piece *route = draft->pieces; route < draft->pieces + draft->piece_count; route++) {
    if (clients_of(draft, route) == 0)
      continue;
    draft->encodes |= route->owner == draft->local || route->format == EMBQ_FORMAT_INT8;
    draft->scratch_row_bytes +=
        clients_of(draft, route) * route->slots *
        embq_result_bytes(EMBQ_FORMAT_FP32, region_of(draft, route)->columns);
  }
}

/* Kernels count an inbox's positions and an output's columns in 32 bits. */
static embq_status check_sizes(const drafting *draft) {
  const int32_t ranks = draft->request->ranks;
  for (int32_t index = 0; index <= ranks; index++) {
    const owner *of = &draft->owners[index];
    const double words = (double)(request_words(of) + 4) * (index == draft->local ? 1 : ranks) +
                         (double)request_words(&draft->owners[draft->local]);
    const double bytes = (double)draft->slot_rows * (double)of->row_bytes + SECTION_ALIGNMENT;
    if (words >= INT32_MAX || bytes * ranks >= 2.0 * INT32_MAX)
      return EMBQ_FAIL_ARGUMENT("rank %d would take in 8 GiB of ids or send 4 GiB of results a "
                                "batch; use a smaller batch, or spread its tables",
                                index == draft->local ? draft->request->rank : index);
  }
  return EMBQ_OK;
}

static void reserve_buffers(drafting *draft) {
  const embq_layout_request *request = draft->request;
  draft->inbox_words =
      request_position(draft, draft->local, 0) + request_words(&draft->owners[draft->local]);
  draft->inbox_at = reserve(draft, draft->inbox_words * WORD_BYTES);
  draft->counting_at = reserve(draft, draft->pooled ? 0 : (draft->inbox_words + 1) * WORD_BYTES);
  const int64_t stride = message_stride(draft, &draft->owners[request->rank]);
  draft->outbox_at = reserve(draft, request->ranks * stride);
  draft->scratch_at =
      reserve(draft, draft->encodes ? draft->slot_rows * draft->scratch_row_bytes : 0);
  for (int32_t index = 0; index <= request->ranks; index++) {
    owner *of = &draft->owners[index];
    if (index == request->rank || index == draft->local) {
      const int64_t position = request_position(draft, index, request->rank);
      of->request_at = draft->inbox_at + position * WORD_BYTES;
      of->results_at = draft->outbox_at + request->rank * stride;
    } else {
      of->request_at = reserve(draft, request_words(of) * WORD_BYTES);
      of->results_at = reserve(draft, message_stride(draft, of));
    }
  }
  for (piece *route = draft->pieces; route < draft->pieces + draft->piece_count; route++)
    if (route->partial || !draft->pooled)
      route->notes_at = reserve(draft, (request->samples + INT64_C(1)) * WORD_BYTES);
}

static embq_status allocate(drafting *draft, const embq_scope *scope) {
  const embq_layout_request *request = draft->request;
  embq_exchange_layout *layout = draft->layout;
  const int64_t features = request->lookup->feature_count;
  const int64_t sent_slots = request->ranks * draft->owners[request->rank].slots;
  const int64_t routes_at = reserve(draft, draft->piece_count * (int64_t)sizeof(embq_route));
  const int64_t segments_at = reserve(draft, draft->piece_count * (int64_t)sizeof(embq_segment));
  const int64_t firsts_at = reserve(draft, (features + 1) * WORD_BYTES);
  const int64_t slots_at =
      reserve(draft, draft->encodes ? sent_slots * (int64_t)sizeof(embq_encoded_slot) : 0);
  draft->host_bytes = draft->bytes;
  const int64_t flag_at = reserve(draft, sizeof(uint32_t));
  reserve_buffers(draft);
  EMBQ_TRY_ALLOC(draft->host, embq_alloc_array(draft->host_bytes, 1));
  EMBQ_TRY_ALLOC(
      layout->owned.features,
      embq_alloc_array(sent_slots + draft->owners[draft->local].slots, sizeof(embq_feature_plan)));
  EMBQ_TRY_ALLOC(layout->requests.items,
                 embq_alloc_array(2 * (int64_t)request->ranks, sizeof(embq_message)));
  EMBQ_TRY_ALLOC(layout->results.items,
                 embq_alloc_array(2 * (int64_t)request->ranks, sizeof(embq_message)));
  void *memory;
  EMBQ_TRY(scope->backend->alloc(draft->bytes, &memory));
  layout->memory = memory;
  draft->routes = (embq_route *)(draft->host + routes_at);
  draft->segments = (embq_segment *)(draft->host + segments_at);
  draft->first_segments = (int32_t *)(draft->host + firsts_at);
  draft->slots = (embq_encoded_slot *)(draft->host + slots_at);
  layout->job = (embq_exchange_job){.routes = (embq_route *)(layout->memory + routes_at),
                                    .segments = (embq_segment *)(layout->memory + segments_at),
                                    .first_segments = (int32_t *)(layout->memory + firsts_at),
                                    .slots = (embq_encoded_slot *)(layout->memory + slots_at),
                                    .met_bad_bag = (uint32_t *)(layout->memory + flag_at),
                                    .route_count = (int32_t)draft->piece_count,
                                    .feature_count = (int32_t)features,
                                    .bags = request->samples,
                                    .slot_rows = (int32_t)draft->slot_rows,
                                    .pooled = draft->pooled};
  return EMBQ_OK;
}

static embq_route describe_route(const drafting *draft, const piece *route) {
  const embq_layout_request *request = draft->request;
  const embq_feature_plan *feature = &request->lookup->features[route->feature];
  const owner *holder = &draft->owners[route->owner];
  const embq_region *region = region_of(draft, route);
  uint8_t *memory = draft->layout->memory;
  int32_t *words = (int32_t *)(memory + holder->request_at);
  int32_t *notes = (int32_t *)(memory + route->notes_at);
  const int64_t first_id = holder->offset_words + route->id_word;
  const bool is_local = route->owner == draft->local;
  return (embq_route){
      .offsets = draft->pooled ? words + route->offset_word : notes,
      .ids = words + first_id,
      .weights = request->weighted ? (float *)(words + first_id + holder->id_words) : NULL,
      .counts = route->partial ? notes : NULL,
      .results = memory + (is_local ? draft->scratch_at + draft->scratch_used
                                    : holder->results_at + route->result_byte),
      .result_stride_bytes = is_local ? draft->scratch_row_bytes : holder->row_bytes,
      .table_rows = feature->table.rows,
      .first_row = region->first_row,
      .rows = region->rows,
      .padding_id = feature->padding_id,
      .feature = route->feature,
      .capacity = (int32_t)request->features[route->feature].capacity,
      .first_position =
          draft->pooled ? (int32_t)(request_position(draft, route->owner, request->rank) + first_id)
                        : 0,
      .slot_bytes = (int32_t)embq_result_bytes(route->format, region->columns),
      .result_format = route->format,
      .has_padding_id = feature->has_padding_id,
      .reports_faults = route == draft->pieces || route[-1].feature != route->feature};
}

static void add_to_segment(const drafting *draft, int32_t index) {
  const piece *route = &draft->pieces[index];
  const embq_feature_plan *feature = &draft->request->lookup->features[route->feature];
  const embq_region *region = region_of(draft, route);
  int32_t *count = &draft->layout->job.segment_count;
  if (region->first_row == 0)
    draft->segments[(*count)++] = (embq_segment){
        index, 0, (int32_t)(feature->first_column + region->first_column), (int32_t)region->columns,
        route->partial ? feature->pooling : EMBQ_POOLING_SUM};
  draft->segments[*count - 1].route_count++;
  draft->first_segments[route->feature + 1] = *count;
}

double embq_expected_ids(const embq_layout_request *request, int64_t feature) {
  const double hint = request->lookup->features[feature].ids_per_bag;
  return hint > 0 ? hint : (double)request->features[feature].capacity / request->samples;
}

/* Adds the owner's work for one slot of one rank's request. */
static void serve_slot(drafting *draft, const piece *route, int32_t client, int64_t slot) {
  embq_exchange_layout *layout = draft->layout;
  const embq_routed_feature *routed = &draft->request->features[route->feature];
  const embq_pooling pooling = draft->request->lookup->features[route->feature].pooling;
  const owner *holder = &draft->owners[route->owner];
  const int64_t columns = region_of(draft, route)->columns;
  const embq_dtype dtype = draft->encodes ? EMBQ_DTYPE_F32 : embq_dtype_of_floats(route->format);
  const int64_t in_outbox = client * message_stride(draft, holder) + route->result_byte +
                            slot * embq_result_bytes(route->format, columns);
  const int64_t first_bag =
      request_position(draft, route->owner, client) +
      (draft->pooled ? route->offset_word : route->id_word + slot * draft->slot_rows);
  layout->owned.features[layout->owned.feature_count++] = (embq_feature_plan){
      .table = routed->shards[route->shard],
      /* The greatest of one row is that row, to the bit. */
      .pooling = !draft->pooled                                   ? EMBQ_POOLING_MAX
                 : route->partial && pooling == EMBQ_POOLING_MEAN ? EMBQ_POOLING_SUM
                                                                  : pooling,
      .has_padding_id = true,
      .padding_id = -1,
      .ids_per_bag = draft->pooled ? embq_expected_ids(draft->request, route->feature) : 1,
      .first_column = (draft->encodes ? draft->scratch_used : in_outbox) / embq_float_bytes(dtype),
      .index = (int32_t)first_bag,
      .weights_offset = (int32_t)holder->weight_words,
      .output_dtype = dtype};
  layout->owned.output_columns += columns;
  if (draft->encodes && route->owner != draft->local)
    draft->slots[layout->job.slot_count++] =
        (embq_encoded_slot){layout->memory + draft->scratch_at + draft->scratch_used,
                            layout->memory + draft->outbox_at + in_outbox,
                            draft->scratch_row_bytes,
                            holder->row_bytes,
                            (int32_t)columns,
                            route->format};
  draft->scratch_used += embq_result_bytes(EMBQ_FORMAT_FP32, columns);
}

static void describe_work(drafting *draft) {
  embq_exchange_layout *layout = draft->layout;
  uint8_t *memory = layout->memory;
  layout->owned.pooled = true;
  layout->owned.shares_its_jobs = true;
  layout->owned_job = (embq_lookup_job){
      .ids = memory + draft->inbox_at,
      .offsets = memory + (draft->pooled ? draft->inbox_at : draft->counting_at),
      .weights = draft->request->weighted ? (float *)(memory + draft->inbox_at) : NULL,
      .output = memory + (draft->encodes ? draft->scratch_at : draft->outbox_at),
      .output_stride_bytes =
          draft->encodes ? draft->scratch_row_bytes : draft->owners[draft->request->rank].row_bytes,
      .id_count = (int32_t)draft->inbox_words,
      .samples = (int32_t)draft->slot_rows,
      .feature_stride = 1};
  for (int32_t index = 0; index < draft->piece_count; index++) {
    const piece *route = &draft->pieces[index];
    draft->routes[index] = describe_route(draft, route);
    add_to_segment(draft, index);
    for (int32_t client = 0; client < clients_of(draft, route); client++)
      for (int64_t slot = 0; slot < route->slots; slot++)
        serve_slot(draft, route, client, slot);
  }
  layout->owned_job.bag_count = (int32_t)(layout->owned.feature_count * draft->slot_rows);
}

static void add_message(const drafting *draft, embq_message_list *list, int64_t at, int64_t bytes,
                        int32_t peer, bool is_send) {
  if (bytes > 0)
    list->items[list->count++] =
        (embq_message){draft->layout->memory + at, (size_t)bytes, peer, is_send};
}

static void list_messages(const drafting *draft) {
  const embq_layout_request *request = draft->request;
  const owner *own = &draft->owners[request->rank];
  embq_message_list *requests = &draft->layout->requests;
  embq_message_list *results = &draft->layout->results;
  for (int32_t peer = 0; peer < request->ranks; peer++) {
    if (peer == request->rank)
      continue;
    const owner *other = &draft->owners[peer];
    const int64_t inbox_byte = request_position(draft, request->rank, peer) * WORD_BYTES;
    add_message(draft, requests, other->request_at, request_words(other) * WORD_BYTES, peer, true);
    add_message(draft, requests, draft->inbox_at + inbox_byte, request_words(own) * WORD_BYTES,
                peer, false);
    add_message(draft, results, draft->outbox_at + peer * message_stride(draft, own),
                draft->slot_rows * own->row_bytes, peer, true);
    add_message(draft, results, other->results_at, draft->slot_rows * other->row_bytes, peer,
                false);
  }
}

static embq_status upload(const drafting *draft, const embq_scope *scope, void *data, int64_t at,
                          int64_t bytes) {
  const embq_view here = {data, 1, bytes, bytes, EMBQ_DTYPE_U8, embq_cpu()};
  const embq_view there = {
      draft->layout->memory + at, 1, bytes, bytes, EMBQ_DTYPE_U8, scope->device};
  return embq_copy_now(scope, &here, &there);
}

/* Whole messages are sent, however few ids a batch has. Their unused ids are -1. */
static embq_status initialize(const drafting *draft, const embq_scope *scope) {
  EMBQ_TRY(scope->backend->fill(draft->layout->memory, 0xff, draft->bytes, scope->stream));
  EMBQ_TRY(upload(draft, scope, draft->host, 0, draft->host_bytes));
  if (draft->pooled)
    return EMBQ_OK;
  int32_t *counting;
  EMBQ_TRY_ALLOC(counting, embq_alloc_array(draft->inbox_words + 1, WORD_BYTES));
  for (int64_t position = 0; position <= draft->inbox_words; position++)
    counting[position] = (int32_t)position;
  const embq_status status =
      upload(draft, scope, counting, draft->counting_at, (draft->inbox_words + 1) * WORD_BYTES);
  free(counting);
  return status;
}

static embq_status lay_out(drafting *draft, const embq_scope *scope) {
  EMBQ_TRY(list_pieces(draft));
  if (draft->piece_count == 0)
    return EMBQ_OK;
  EMBQ_TRY(check_sizes(draft));
  choose_encoding(draft);
  EMBQ_TRY(allocate(draft, scope));
  describe_work(draft);
  list_messages(draft);
  return initialize(draft, scope);
}

embq_status embq_lay_out_exchange(embq_exchange_layout *layout, const embq_layout_request *request,
                                  const embq_scope *scope) {
  drafting draft = {request, layout, request->lookup->pooled, .local = request->ranks,
                    .slot_rows = choose_slot_rows(request)};
  const embq_status status = lay_out(&draft, scope);
  free(draft.owners);
  free(draft.pieces);
  free(draft.host);
  return status;
}

void embq_exchange_layout_free(embq_exchange_layout *layout) {
  free(layout->owned.features);
  free(layout->requests.items);
  free(layout->results.items);
}
