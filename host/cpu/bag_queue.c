#include "host/cpu/bag_queue.h"

static int32_t row_count(const embq_bag_list *list) {
  return list->borders[list->bag_count];
}

static void empty(embq_bag_list *list) {
  list->bag_count = list->piece_count = list->borders[0] = 0;
}

void embq_start_queue(embq_bag_queue *queue, const embq_cpu_kernels *kernels,
                      const embq_lookup_job *job, bool is_far) {
  queue->kernels = kernels;
  queue->job = job;
  queue->is_far = is_far;
  queue->last_shape = (embq_row_shape){0};
  empty(queue->filling = &queue->lists[0]);
  empty(queue->waiting = &queue->lists[1]);
}

/* Pools the waiting list, whose place the one being filled takes. */
static void advance(embq_bag_queue *queue) {
  embq_bag_list *list = queue->waiting;
  if (list->piece_count > 0) {
    const uint8_t **ahead = list->rows + row_count(list);
    const int32_t known = (int32_t)embq_min(row_count(queue->filling), EMBQ_MOST_ROWS_AHEAD);
    for (int32_t at = 0; at < EMBQ_MOST_ROWS_AHEAD; at++)
      ahead[at] = (const uint8_t *)list; /* prefetching NULL would walk the page tables each time */
    memcpy(ahead, queue->filling->rows, (size_t)known * sizeof *ahead);
    for (int32_t piece = 0; piece < list->piece_count; piece++)
      queue->kernels->pool(&list->pieces[piece]);
  }
  queue->waiting = queue->filling;
  empty(queue->filling = list);
}

void embq_finish_queue(embq_bag_queue *queue) {
  advance(queue);
  advance(queue);
  queue->kernels->end_streaming();
}

/* Lists the borders of as many valid bags as fit, of at most `count`, and gives their number. */
static inline __attribute__((always_inline)) int32_t take_bags_of(const embq_lookup_job *job,
                                                                  bool is_listed, bool is_wide,
                                                                  int64_t first_bag, int32_t count,
                                                                  embq_bag_list *list) {
  int64_t end = embq_offset_at(job, first_bag);
  if (end < 0)
    return 0;
  const void *offsets = job->offsets;
  const int64_t shift = row_count(list) - end;
  const int64_t limit =
      end > job->id_count ? -1 : embq_min(job->id_count, EMBQ_LISTED_ROWS - shift);
  int32_t *ends = list->borders + list->bag_count + 1;
  int32_t taken = 0;
  for (; taken < count; taken++) {
    const int64_t begin = end;
    end = is_listed ? embq_index_at(offsets, is_wide, first_bag + taken + 1)
                    : embq_offset_at(job, first_bag + taken + 1);
    if (end < begin || end > limit)
      break;
    ends[taken] = (int32_t)(end + shift);
  }
  return taken;
}

static int32_t take_bags(const embq_lookup_job *job, int64_t first_bag, int32_t count,
                         embq_bag_list *list) {
  count = (int32_t)embq_min(count, EMBQ_LISTED_BAGS - list->bag_count);
  if (first_bag + count > job->listed_ends)
    return take_bags_of(job, false, false, first_bag, count, list);
  return job->wide_offsets ? take_bags_of(job, true, true, first_bag, count, list)
                           : take_bags_of(job, true, false, first_bag, count, list);
}

/* Leaves out padding and bad ids, and moves the bags' borders to match. Padding may be common, so
 * there is no branch on it. Returns whether it met a bad id. */
static bool list_one_by_one(const embq_lookup_job *job, const embq_feature_spec *feature,
                            int64_t position, int32_t count, embq_bag_list *list) {
  const embq_feature_spec own = *feature; /* which the stores cannot seem to change */
  int32_t *borders = list->borders + list->bag_count;
  const int64_t shift = position - borders[0];
  int32_t kept = borders[0];
  bool met_bad_id = false;
  for (int32_t bag = 1; bag <= count; bag++) {
    for (const int64_t end = borders[bag] + shift; position < end; position++) {
      const int64_t id = embq_index_at(job->ids, job->wide_ids, position);
      const bool is_padding = own.has_padding_id & (id == own.padding_id);
      const bool is_inside = (uint64_t)id < (uint64_t)own.table.rows;
      list->rows[kept] = embq_find_row(&own, is_inside ? id : 0);
      if (job->weights)
        list->weights[kept] = job->weights[own.weights_offset + position];
      kept += is_inside & !is_padding;
      met_bad_id |= !is_inside & !is_padding;
    }
    borders[bag] = kept;
  }
  return met_bad_id;
}

/* For the list's next `count` bags, whose ids start at `position`. Returns whether one is bad. */
static bool list_rows(const embq_bag_queue *queue, const embq_feature_spec *feature,
                      int64_t position, int32_t count) {
  const embq_lookup_job *job = queue->job;
  embq_bag_list *list = queue->filling;
  const int32_t first = row_count(list);
  const int32_t ids = list->borders[list->bag_count + count] - first;
  if (ids == 0)
    return false;
  const uint8_t *own_ids = (const uint8_t *)job->ids + position * (job->wide_ids ? 8 : 4);
  if (feature->shards ||
      !queue->kernels->list_rows(feature, own_ids, job->wide_ids, ids, list->rows + first))
    return list_one_by_one(job, feature, position, count, list);
  if (job->weights)
    memcpy(list->weights + first, job->weights + feature->weights_offset + position,
           (size_t)ids * sizeof(float));
  return false;
}

/* A kernel takes the rows ahead to be like its own. That leaves the first of each new shape. */
static void prefetch_unforeseen(embq_bag_queue *queue, const embq_row_shape *shape,
                                const uint8_t *const *rows, int32_t count) {
  if (shape->row_bytes != queue->last_shape.row_bytes || shape->dim != queue->last_shape.dim) {
    queue->last_shape = *shape;
    queue->unforeseen_rows = queue->kernels->rows_ahead(shape, queue->is_far);
  }
  count = (int32_t)embq_min(count, queue->unforeseen_rows);
  queue->unforeseen_rows -= count;
  for (int32_t at = 0; at < count; at++)
    embq_prefetch_bytes(rows[at], shape->row_bytes, queue->is_far);
}

/* Makes a piece of the list's next `count` bags, which are the run's from `bag` on. */
static embq_pool_piece *add_piece(embq_bag_queue *queue, const embq_bag_run *run, int32_t bag,
                                  int32_t count) {
  embq_bag_list *list = queue->filling;
  const embq_row_shape *shape = &run->feature->table.shape;
  const int32_t first = row_count(list);
  embq_pool_piece *piece = &list->pieces[list->piece_count++];
  *piece = (embq_pool_piece){.feature = run->feature,
                             .rows = list->rows,
                             .weights = queue->job->weights ? list->weights : NULL,
                             .borders = list->borders + list->bag_count,
                             .count = count,
                             .columns = shape->dim,
                             .is_far = queue->is_far,
                             .output = run->output};
  piece->output.first_row += bag * run->output.stride_bytes;
  list->bag_count += count;
  prefetch_unforeseen(queue, shape, list->rows + first, row_count(list) - first);
  return piece;
}

/* A bag that no list holds goes in parts, and its sums are carried from each to the next. */
static bool queue_long_bag(embq_bag_queue *queue, const embq_bag_run *run, int32_t index,
                           embq_bag bag) {
  const int32_t dim = run->feature->table.shape.dim;
  bool met_bad_id = false;
  for (int32_t column = 0; column < dim; column += EMBQ_CARRIED_COLUMNS) {
    int32_t counted = 0;
    for (int64_t position = bag.begin; position < bag.end; position += EMBQ_LISTED_ROWS) {
      if (queue->filling->piece_count > 0)
        advance(queue);
      queue->filling->borders[1] = (int32_t)embq_min(bag.end - position, EMBQ_LISTED_ROWS);
      met_bad_id |= list_rows(queue, run->feature, position, 1);
      embq_pool_piece *piece = add_piece(queue, run, index, 1);
      piece->first_column = column;
      piece->columns = (int32_t)embq_min(dim - column, EMBQ_CARRIED_COLUMNS);
      piece->resumes_from = position > bag.begin ? queue->carried : NULL;
      piece->suspends_to = position + EMBQ_LISTED_ROWS < bag.end ? queue->carried : NULL;
      piece->rows_before = counted;
      counted += row_count(queue->filling);
    }
  }
  return met_bad_id;
}

bool embq_queue_bags(embq_bag_queue *queue, const embq_bag_run *run) {
  const embq_lookup_job *job = queue->job;
  bool met_fault = false;
  for (int32_t done = 0; done < run->count;) {
    if (queue->filling->piece_count == EMBQ_LISTED_PIECES ||
        queue->filling->bag_count == EMBQ_LISTED_BAGS)
      advance(queue);
    embq_bag_list *list = queue->filling;
    const int64_t next = (int64_t)run->first_bag + done;
    const int32_t taken = take_bags(job, next, run->count - done, list);
    const embq_bag bag = embq_bag_at(job, next);
    if (taken > 0) {
      met_fault |= list_rows(queue, run->feature, bag.begin, taken);
      add_piece(queue, run, done, taken);
      done += taken;
      if (done < run->count) /* topping up the room that padding left would make tiny pieces */
        advance(queue);
    } else if (!embq_bag_is_valid(job, bag)) {
      met_fault = true;
      list->borders[list->bag_count + 1] = row_count(list);
      add_piece(queue, run, done++, 1);
    } else if (bag.end - bag.begin > EMBQ_LISTED_ROWS) {
      met_fault |= queue_long_bag(queue, run, done++, bag);
    } else {
      advance(queue);
    }
  }
  return met_fault;
}
