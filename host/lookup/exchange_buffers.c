/* An owner's *inbox* is an array of int32 with each rank's request in turn. A request is the
 * offsets of all the owner's routes then their ids, and then any weights. The offsets are positions
 * in the inbox, so one ordinary lookup reads it in place. It is one message, since NCCL before 2.29
 * can hang on several to one peer in a group. Requests and results both end with a mark.
 *
 * A result message has the owner's routes in turn, each with a row for every bag that it has room
 * for. The lookup writes the messages itself unless they are int8, or it also serves replicated
 * tables. Then it writes fp32 into scratch memory, which is encoded.
 *
 * With no pooling, a route's ids are cut into *slots* of equal length, each looked up like a
 * feature with one id a bag. The owner's offsets then simply count up, and none are sent.
 *
 * Replicated tables that take routes belong to a made-up last owner, whose only client is this
 * rank. Their results stay in the scratch memory. */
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
  int64_t mark_words;
  int64_t result_bytes;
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
  int64_t slot_rows;
  int64_t offset_word; /* among its owner's offsets, ids and result bytes */
  int64_t id_word;
  int64_t result_byte;
  int64_t notes_at; /* its counts, or with no pooling its offsets and then its places */
} piece;

typedef struct buffer_builder {
  const embq_exchange_spec *spec;
  embq_exchange_buffers *buffers;
  bool pooled;
  int32_t local;     /* the owner of replicated tables */
  int64_t slot_rows; /* the most of any route */
  owner *owners;
  piece *pieces;
  int64_t piece_count;
  int64_t piece_capacity;
  bool encodes;
  bool compacts;
  bool locates;
  int64_t bytes; /* reserved so far */
  int64_t inbox_words;
  int64_t inbox_at;
  int64_t counting_at;
  int64_t outbox_at;
  int64_t totals_at;
  int64_t located_at;
  int64_t scratch_at;
  int64_t scratch_bytes;
  int64_t scratch_used;
  /* The kernels' arguments are built in `host`, and copied to the start of the block. */
  uint8_t *host;
  int64_t host_bytes;
  embq_route *routes;
  embq_segment *segments;
  int32_t *first_segments;
  embq_encoded_slot *slots;
  embq_located_span *spans;
  embq_echo *echoes;
} buffer_builder;

static int64_t reserve(buffer_builder *builder, int64_t bytes) {
  const int64_t at = builder->bytes;
  builder->bytes += embq_round_up(bytes, SECTION_ALIGNMENT);
  return at;
}

static const embq_region *region_of(const buffer_builder *builder, const piece *route) {
  return &builder->spec->features[route->feature].planned->regions[route->shard];
}

static int64_t request_words(const owner *of) {
  return of->offset_words + of->id_words + of->weight_words + of->mark_words;
}

static int64_t reply_bytes(const owner *of) {
  return of->result_bytes + of->mark_words * EMBQ_ECHO_BYTES;
}

/* Where the request of `client` starts in the inbox of `index`. */
static int64_t request_position(const buffer_builder *builder, int32_t index, int32_t client) {
  const embq_exchange_spec *spec = builder->spec;
  const owner *holder = &builder->owners[index == builder->local ? spec->rank : index];
  return (index == builder->local ? spec->ranks : client) * embq_round_up(request_words(holder), 4);
}

static int64_t message_stride(const owner *of) {
  return embq_round_up(reply_bytes(of), SECTION_ALIGNMENT);
}

/* With unequal capacities, about four slots a feature waste little of the last ones. */
static int64_t choose_slot_rows(const embq_exchange_spec *spec) {
  const int64_t features = spec->lookup->feature_count;
  int64_t total = 0;
  bool all_equal = true;
  for (int64_t index = 0; index < features; index++) {
    total += spec->features[index].capacity;
    all_equal &= spec->features[index].capacity == spec->features->capacity;
  }
  return spec->lookup->pooled ? spec->samples
                              : embq_ceil_div(total, all_equal ? features : 4 * features);
}

static embq_status add_piece(buffer_builder *builder, int32_t feature, int64_t shard) {
  const embq_routed_feature *routed = &builder->spec->features[feature];
  const embq_planned_table *table = routed->planned;
  const bool is_local = table->placement == EMBQ_PLACE_REPLICATE;
  const embq_region *region = &table->regions[shard];
  if (region->rows > INT32_MAX)
    return EMBQ_FAIL_ARGUMENT("table '%s' needs more shards by row, since one has at most %d rows",
                              table->name, INT32_MAX);
  EMBQ_TRY_ALLOC_MORE(builder->pieces, builder->piece_count + 1, &builder->piece_capacity);
  piece *route = &builder->pieces[builder->piece_count++];
  *route = (piece){feature, shard, is_local ? builder->local : table->ranks[shard],
                   .partial = builder->pooled && region->rows < table->rows};
  route->format = embq_result_format(builder->spec->wire, route->partial || is_local);
  route->slots = builder->pooled ? 1 : embq_ceil_div(routed->capacity, builder->slot_rows);
  route->slot_rows = builder->pooled ? routed->bags : builder->slot_rows;
  owner *holder = &builder->owners[route->owner];
  route->offset_word = holder->offset_words;
  route->id_word = holder->id_words;
  route->result_byte = holder->result_bytes;
  holder->offset_words += builder->pooled ? routed->bags + 1 : 0;
  holder->id_words += builder->pooled ? routed->capacity : route->slots * builder->slot_rows;
  holder->weight_words = builder->spec->weighted ? holder->id_words : 0;
  holder->result_bytes =
      embq_capped_add(holder->result_bytes, route->slots * route->slot_rows *
                                                embq_result_bytes(route->format, region->columns));
  holder->mark_words = !is_local && builder->spec->ranks > 1;
  holder->slots += route->slots;
  return EMBQ_OK;
}

static embq_status list_pieces(buffer_builder *builder) {
  const embq_exchange_spec *spec = builder->spec;
  EMBQ_TRY_ALLOC(builder->owners, embq_alloc_array(spec->ranks + 1, sizeof *builder->owners));
  for (int32_t feature = 0; feature < spec->lookup->feature_count; feature++) {
    const embq_planned_table *table = spec->features[feature].planned;
    for (int64_t shard = 0; table && shard < table->shard_count; shard++)
      if (embq_shard_serves(table, shard))
        EMBQ_TRY(add_piece(builder, feature, shard));
  }
  return EMBQ_OK;
}

/* How many ranks' requests this rank serves for a route. */
static int32_t clients_of(const buffer_builder *builder, const piece *route) {
  return route->owner == builder->local        ? 1
         : route->owner == builder->spec->rank ? builder->spec->ranks
                                               : 0;
}

static void choose_steps(buffer_builder *builder) {
  for (const piece *route = builder->pieces; route < builder->pieces + builder->piece_count;
       route++) {
    if (clients_of(builder, route) == 0)
      continue;
    builder->locates |= builder->spec->features[route->feature].shards[route->shard].hot != NULL;
    builder->encodes |= route->owner == builder->local || route->format == EMBQ_FORMAT_INT8;
    builder->scratch_bytes = embq_capped_add(
        builder->scratch_bytes,
        clients_of(builder, route) * route->slots * route->slot_rows *
            embq_result_bytes(EMBQ_FORMAT_FP32, region_of(builder, route)->columns));
  }
}

static embq_status check_sizes(const buffer_builder *builder) {
  const embq_exchange_spec *spec = builder->spec;
  const double local = (double)request_words(&builder->owners[builder->local]) * WORD_BYTES;
  for (int32_t index = 0; index < spec->ranks; index++) {
    const owner *of = &builder->owners[index];
    if (!embq_messages_fit(spec->ranks, (double)(request_words(of) - of->mark_words) * WORD_BYTES,
                           local, (double)of->result_bytes))
      return EMBQ_FAIL_ARGUMENT("rank %d would take in 8 GiB of ids or send 4 GiB of results a "
                                "batch; use a smaller batch, or spread its tables",
                                spec->first_rank + index);
  }
  return EMBQ_OK;
}

static void reserve_buffers(buffer_builder *builder) {
  const embq_exchange_spec *spec = builder->spec;
  builder->inbox_words = request_position(builder, builder->local, 0) +
                         request_words(&builder->owners[builder->local]);
  builder->inbox_at = reserve(builder, builder->inbox_words * WORD_BYTES);
  builder->counting_at =
      reserve(builder, builder->pooled ? 0 : (builder->inbox_words + 1) * WORD_BYTES);
  builder->located_at =
      reserve(builder, builder->locates * builder->inbox_words * (int64_t)sizeof(int64_t));
  const int64_t stride = message_stride(&builder->owners[spec->rank]);
  builder->outbox_at = reserve(builder, spec->ranks * stride);
  builder->scratch_at = reserve(builder, builder->encodes ? builder->scratch_bytes : 0);
  for (int32_t index = 0; index <= spec->ranks; index++) {
    owner *of = &builder->owners[index];
    if (index == spec->rank || index == builder->local) {
      const int64_t position = request_position(builder, index, spec->rank);
      of->request_at = builder->inbox_at + position * WORD_BYTES;
      of->results_at = builder->outbox_at + spec->rank * stride;
    } else {
      of->request_at = reserve(builder, request_words(of) * WORD_BYTES);
      of->results_at = reserve(builder, message_stride(of));
    }
  }
  for (piece *route = builder->pieces; route < builder->pieces + builder->piece_count; route++) {
    const embq_routed_feature *routed = &spec->features[route->feature];
    const int64_t words = routed->bags + INT64_C(1) + (builder->pooled ? 0 : routed->capacity);
    builder->compacts |= route->partial || !builder->pooled;
    if (route->partial || !builder->pooled)
      route->notes_at = reserve(builder, words * WORD_BYTES);
  }
  builder->totals_at =
      reserve(builder, builder->compacts * builder->piece_count * EMBQ_ROUTE_BLOCKS * WORD_BYTES);
}

static embq_status allocate(buffer_builder *builder, const embq_scope *scope) {
  const embq_exchange_spec *spec = builder->spec;
  embq_exchange_buffers *buffers = builder->buffers;
  const int64_t features = spec->lookup->feature_count;
  const int64_t sent_slots = spec->ranks * builder->owners[spec->rank].slots;
  const int64_t routes_at = reserve(builder, builder->piece_count * (int64_t)sizeof(embq_route));
  const int64_t segments_at =
      reserve(builder, builder->piece_count * (int64_t)sizeof(embq_segment));
  const int64_t firsts_at = reserve(builder, (features + 1) * WORD_BYTES);
  const int64_t slots_at =
      reserve(builder, builder->encodes ? sent_slots * (int64_t)sizeof(embq_encoded_slot) : 0);
  const int64_t served_slots = sent_slots + builder->owners[builder->local].slots;
  const int64_t spans_at =
      reserve(builder, builder->locates * served_slots * (int64_t)sizeof(embq_located_span));
  const int64_t echoes_at = reserve(builder, spec->ranks * (int64_t)sizeof(embq_echo));
  builder->host_bytes = builder->bytes;
  const int64_t flag_at = reserve(builder, sizeof(uint32_t));
  reserve_buffers(builder);
  EMBQ_TRY_ALLOC(builder->host, embq_alloc_array(builder->host_bytes, 1));
  EMBQ_TRY_ALLOC(buffers->owned.features,
                 embq_alloc_array(served_slots, sizeof(embq_feature_spec)));
  EMBQ_TRY_ALLOC(buffers->requests.items,
                 embq_alloc_array(2 * (int64_t)spec->ranks, sizeof(embq_message)));
  EMBQ_TRY_ALLOC(buffers->results.items,
                 embq_alloc_array(2 * (int64_t)spec->ranks, sizeof(embq_message)));
  void *memory;
  EMBQ_TRY(scope->backend->device->alloc(builder->bytes, &memory));
  buffers->memory = memory;
  builder->routes = (embq_route *)(builder->host + routes_at);
  builder->segments = (embq_segment *)(builder->host + segments_at);
  builder->first_segments = (int32_t *)(builder->host + firsts_at);
  builder->slots = (embq_encoded_slot *)(builder->host + slots_at);
  builder->spans = (embq_located_span *)(builder->host + spans_at);
  builder->echoes = (embq_echo *)(builder->host + echoes_at);
  buffers->locating = (embq_locate_job){(embq_located_span *)(buffers->memory + spans_at),
                                        .rows = (int64_t *)(buffers->memory + builder->located_at)};
  buffers->job = (embq_exchange_job){.routes = (embq_route *)(buffers->memory + routes_at),
                                     .segments = (embq_segment *)(buffers->memory + segments_at),
                                     .first_segments = (int32_t *)(buffers->memory + firsts_at),
                                     .slots = (embq_encoded_slot *)(buffers->memory + slots_at),
                                     .met_bad_bag = (uint32_t *)(buffers->memory + flag_at),
                                     .echoes = (embq_echo *)(buffers->memory + echoes_at),
                                     .route_count = (int32_t)builder->piece_count,
                                     .feature_count = (int32_t)features,
                                     .bags = spec->samples,
                                     .slot_rows = (int32_t)builder->slot_rows,
                                     .pooled = builder->pooled};
  if (builder->compacts)
    buffers->job.block_totals = (int32_t *)(buffers->memory + builder->totals_at);
  return EMBQ_OK;
}

static embq_route describe_route(const buffer_builder *builder, const piece *route) {
  const embq_exchange_spec *spec = builder->spec;
  const embq_feature_spec *feature = &spec->lookup->features[route->feature];
  const owner *holder = &builder->owners[route->owner];
  const embq_region *region = region_of(builder, route);
  uint8_t *memory = builder->buffers->memory;
  int32_t *words = (int32_t *)(memory + holder->request_at);
  int32_t *notes = (int32_t *)(memory + route->notes_at);
  const int64_t first_id = holder->offset_words + route->id_word;
  const bool is_local = route->owner == builder->local;
  return (embq_route){
      .offsets = builder->pooled ? words + route->offset_word : notes,
      .ids = words + first_id,
      .weights = spec->weighted ? (float *)(words + first_id + holder->id_words) : NULL,
      .counts = route->partial ? notes : NULL,
      .places = builder->pooled ? NULL : notes + spec->features[route->feature].bags + 1,
      .results = memory + (is_local ? builder->scratch_at + builder->scratch_used
                                    : holder->results_at + route->result_byte),
      .result_stride_bytes = embq_result_bytes(route->format, region->columns),
      .table_rows = feature->table.rows,
      .first_row = region->first_row,
      .rows = region->rows,
      .padding_id = feature->padding_id,
      .feature = route->feature,
      .bags = spec->features[route->feature].bags,
      .capacity = (int32_t)spec->features[route->feature].capacity,
      .first_position =
          builder->pooled
              ? (int32_t)(request_position(builder, route->owner, spec->rank) + first_id)
              : 0,
      .result_format = route->format,
      .has_padding_id = feature->has_padding_id,
      .reports_faults = route == builder->pieces || route[-1].feature != route->feature};
}

static void add_to_segment(const buffer_builder *builder, int32_t index) {
  const piece *route = &builder->pieces[index];
  const embq_feature_spec *feature = &builder->spec->lookup->features[route->feature];
  const embq_region *region = region_of(builder, route);
  int32_t *count = &builder->buffers->job.segment_count;
  if (region->first_row == 0)
    builder->segments[(*count)++] =
        (embq_segment){index,
                       0,
                       route->feature,
                       (int32_t)feature->place.first_column,
                       (int32_t)region->first_column,
                       (int32_t)region->columns,
                       route->partial ? feature->pooling : EMBQ_POOLING_SUM};
  builder->segments[*count - 1].route_count++;
  builder->first_segments[route->feature + 1] = *count;
}

double embq_expected_ids(const embq_exchange_spec *spec, int64_t feature) {
  const double hint = spec->lookup->features[feature].ids_per_bag;
  return hint > 0 ? hint : (double)spec->features[feature].capacity / spec->features[feature].bags;
}

static double expected_owned_ids(const buffer_builder *builder, const piece *route) {
  const double all = builder->pooled ? embq_expected_ids(builder->spec, route->feature) : 1;
  return route->partial ? all * (double)region_of(builder, route)->rows /
                              (double)builder->spec->features[route->feature].planned->rows
                        : all;
}

static void add_span(const buffer_builder *builder, const piece *route, int64_t first_bag) {
  const embq_routed_feature *routed = &builder->spec->features[route->feature];
  const embq_hot_image *hot = routed->shards[route->shard].hot;
  embq_locate_job *job = &builder->buffers->locating;
  const int64_t room = builder->pooled ? routed->capacity : route->slot_rows;
  const int64_t first_id = builder->pooled
                               ? first_bag - route->offset_word +
                                     builder->owners[route->owner].offset_words + route->id_word
                               : first_bag;
  builder->spans[job->span_count++] = (embq_located_span){
      hot ? *hot : (embq_hot_image){0}, (int32_t)first_bag,
      (int32_t)route->slot_rows,        (int32_t)first_id,
      (int32_t)(first_id + room),       (int32_t)region_of(builder, route)->rows};
  job->most_ids = (int32_t)embq_max(job->most_ids, room);
  job->bounds_offsets = builder->pooled;
}

/* Adds the owner's work for one slot of one rank's request. */
static void serve_slot(buffer_builder *builder, const piece *route, int32_t client, int64_t slot) {
  embq_exchange_buffers *buffers = builder->buffers;
  const embq_routed_feature *routed = &builder->spec->features[route->feature];
  const embq_pooling pooling = builder->spec->lookup->features[route->feature].pooling;
  const owner *holder = &builder->owners[route->owner];
  const int64_t columns = region_of(builder, route)->columns;
  const embq_dtype dtype = builder->encodes ? EMBQ_DTYPE_F32 : embq_dtype_of_floats(route->format);
  const int64_t sent_bytes = embq_result_bytes(route->format, columns);
  const int64_t written_bytes =
      builder->encodes ? embq_result_bytes(EMBQ_FORMAT_FP32, columns) : sent_bytes;
  const int64_t in_outbox =
      client * message_stride(holder) + route->result_byte + slot * route->slot_rows * sent_bytes;
  const int64_t written_at = builder->encodes ? builder->scratch_used : in_outbox;
  const int64_t first_bag =
      request_position(builder, route->owner, client) +
      (builder->pooled ? route->offset_word : route->id_word + slot * builder->slot_rows);
  buffers->owned.features[buffers->owned.feature_count++] = (embq_feature_spec){
      .table = routed->shards[route->shard],
      /* The greatest of one row is that row, to the bit. */
      .pooling = !builder->pooled                                 ? EMBQ_POOLING_MAX
                 : route->partial && pooling == EMBQ_POOLING_MEAN ? EMBQ_POOLING_SUM
                                                                  : pooling,
      .has_padding_id = true,
      .padding_id = -1,
      .ids_per_bag = expected_owned_ids(builder, route),
      .place = {.first_bag = (int32_t)first_bag,
                .most_bags = (int32_t)route->slot_rows,
                .first_column = (uint32_t)(written_at / embq_float_bytes(dtype)),
                .row_step = (uint32_t)(written_bytes / embq_float_bytes(dtype))},
      .index = route->feature,
      .weights_offset = (int32_t)holder->weight_words,
      .output_dtype = dtype};
  buffers->owned.output_columns += columns;
  if (builder->locates)
    add_span(builder, route, first_bag);
  if (builder->encodes && route->owner != builder->local)
    builder->slots[buffers->job.slot_count++] = (embq_encoded_slot){
        buffers->memory + builder->scratch_at + builder->scratch_used,
        buffers->memory + builder->outbox_at + in_outbox,
        builder->pooled ? NULL : (int32_t *)(buffers->memory + builder->inbox_at) + first_bag,
        written_bytes,
        sent_bytes,
        (int32_t)route->slot_rows,
        (int32_t)columns,
        route->format};
  builder->scratch_used += route->slot_rows * written_bytes;
  buffers->owned_job.bag_count += (int32_t)route->slot_rows;
}

static void describe_work(buffer_builder *builder) {
  embq_exchange_buffers *buffers = builder->buffers;
  uint8_t *memory = buffers->memory;
  buffers->owned.pooled = true;
  buffers->owned.prefetches_pages = builder->spec->lookup->prefetches_pages;
  buffers->owned.shares_its_jobs = true;
  buffers->owned_job = (embq_lookup_job){
      .ids = memory + builder->inbox_at,
      .offsets = memory + (builder->pooled ? builder->inbox_at : builder->counting_at),
      .weights = builder->spec->weighted ? (float *)(memory + builder->inbox_at) : NULL,
      .output = memory + (builder->encodes ? builder->scratch_at : builder->outbox_at),
      .id_count = (int32_t)builder->inbox_words,
      .samples = (int32_t)builder->slot_rows,
      .listed_ends = INT32_MAX,
      .feature_stride = 1};
  for (int32_t index = 0; index < builder->piece_count; index++) {
    const piece *route = &builder->pieces[index];
    builder->routes[index] = describe_route(builder, route);
    add_to_segment(builder, index);
    for (int32_t client = 0; client < clients_of(builder, route); client++)
      for (int64_t slot = 0; slot < route->slots; slot++)
        serve_slot(builder, route, client, slot);
  }
}

static void add_message(const buffer_builder *builder, embq_message_list *list, int64_t at,
                        int64_t bytes, int32_t peer, bool is_send) {
  if (bytes > 0)
    list->items[list->count++] = (embq_message){builder->buffers->memory + at, (size_t)bytes,
                                                builder->spec->first_rank + peer, is_send};
}

static void list_messages(const buffer_builder *builder) {
  const embq_exchange_spec *spec = builder->spec;
  const owner *own = &builder->owners[spec->rank];
  embq_message_list *requests = &builder->buffers->requests;
  embq_message_list *results = &builder->buffers->results;
  for (int32_t peer = 0; peer < spec->ranks; peer++) {
    if (peer == spec->rank)
      continue;
    const owner *other = &builder->owners[peer];
    const int64_t inbox_byte = request_position(builder, spec->rank, peer) * WORD_BYTES;
    add_message(builder, requests, other->request_at, request_words(other) * WORD_BYTES, peer,
                true);
    add_message(builder, requests, builder->inbox_at + inbox_byte, request_words(own) * WORD_BYTES,
                peer, false);
    add_message(builder, results, builder->outbox_at + peer * message_stride(own), reply_bytes(own),
                peer, true);
    add_message(builder, results, other->results_at, reply_bytes(other), peer, false);
  }
}

static void list_marks(const buffer_builder *builder, embq_device device) {
  const embq_exchange_spec *spec = builder->spec;
  embq_exchange_buffers *buffers = builder->buffers;
  for (int32_t index = 0; index < spec->ranks; index++) {
    const owner *of = &builder->owners[index];
    const int64_t in_request = (request_words(of) - 1) * WORD_BYTES;
    if (of->mark_words && index != spec->rank) {
      builder->echoes[buffers->job.echo_count++] =
          (embq_echo){(uint32_t *)(buffers->memory + of->request_at + in_request),
                      (uint32_t *)(buffers->memory + of->results_at + of->result_bytes)};
    } else if (of->mark_words) {
      embq_view marks = {buffers->memory + builder->inbox_at + in_request, spec->ranks,    1,
                         request_position(builder, index, 1) * WORD_BYTES, EMBQ_DTYPE_I32, device};
      buffers->received_marks = marks;
      marks.data = buffers->memory + builder->outbox_at + of->result_bytes;
      marks.row_stride_bytes = message_stride(of);
      buffers->returned_marks = marks;
    }
  }
}

static embq_status upload(const buffer_builder *builder, const embq_scope *scope, void *data,
                          int64_t at, int64_t bytes) {
  return embq_upload(scope, data, bytes, builder->buffers->memory + at);
}

/* Whole messages are sent, however few ids a batch has. Their unused ids are -1. */
static embq_status initialize(const buffer_builder *builder, const embq_scope *scope) {
  EMBQ_TRY(
      scope->backend->device->fill(builder->buffers->memory, 0xff, builder->bytes, scope->stream));
  EMBQ_TRY(upload(builder, scope, builder->host, 0, builder->host_bytes));
  if (builder->pooled)
    return EMBQ_OK;
  int32_t *counting;
  EMBQ_TRY_ALLOC(counting, embq_alloc_array(builder->inbox_words + 1, WORD_BYTES));
  for (int64_t position = 0; position <= builder->inbox_words; position++)
    counting[position] = (int32_t)position;
  const embq_status status = upload(builder, scope, counting, builder->counting_at,
                                    (builder->inbox_words + 1) * WORD_BYTES);
  free(counting);
  return status;
}

static embq_status lay_out(buffer_builder *builder, const embq_scope *scope) {
  EMBQ_TRY(list_pieces(builder));
  if (builder->piece_count == 0)
    return EMBQ_OK;
  EMBQ_TRY(check_sizes(builder));
  choose_steps(builder);
  if (builder->encodes && !embq_scratch_fits((double)builder->scratch_bytes))
    return EMBQ_FAIL_ARGUMENT("this rank would pool 16 GiB of results a batch; use a smaller "
                              "batch, or spread its tables");
  EMBQ_TRY(allocate(builder, scope));
  describe_work(builder);
  list_messages(builder);
  list_marks(builder, scope->device);
  return initialize(builder, scope);
}

embq_status embq_exchange_buffers_create(embq_exchange_buffers *buffers,
                                         const embq_exchange_spec *spec, const embq_scope *scope) {
  buffer_builder builder = {spec, buffers, spec->lookup->pooled, .local = spec->ranks,
                            .slot_rows = choose_slot_rows(spec)};
  const embq_status status = lay_out(&builder, scope);
  free(builder.owners);
  free(builder.pieces);
  free(builder.host);
  return status;
}

void embq_exchange_buffers_free(embq_exchange_buffers *buffers) {
  free(buffers->owned.features);
  free(buffers->requests.items);
  free(buffers->results.items);
}
