/* Each device has a queue of pieces and its own threads. One that serves the CPU reads straight
 * into the table. One that serves a GPU takes turns between two slots: while it reads into the
 * pinned buffer of one, the other's stream copies and prepacks. A table with hot rows is prepacked
 * straight from that buffer, so that it takes no more of the GPU than was promised.
 *
 * They are not the pool's threads, since they wait on files and may be bound to other CPUs. */
#include "host/table/staging.h"

#include "host/base/interrupt.h"
#include "host/base/memory.h"
#include "host/threads/deadline.h"
#include "host/threads/thread_pool.h"

#include <stdlib.h>

enum { SLOTS = 2, MOST_THREADS_FOR_A_GPU = 4, MOST_THREADS_FOR_THE_CPU = 16, LEAST_PIECES = 8 };
#define LEAST_PIECE_BYTES EMBQ_MIB
#define MOST_PIECE_BYTES (8 * EMBQ_MIB)

typedef struct piece {
  const embq_transfer *transfer;
  int64_t first_row; /* within the transfer */
  int64_t rows;
} piece;

typedef struct queue {
  embq_device device;
  int64_t bytes;
  int64_t next_transfer;
  int64_t next_row;
} queue;

typedef struct staging {
  const embq_transfer *transfers;
  int64_t count;
  bool bind;
  queue *queues;
  int64_t queue_count;
  pthread_mutex_t lock; /* for the queues and the failure */
  embq_status status;
  piece failed;
  embq_saved_error error;
} staging;

typedef struct slot {
  void *host;
  void *on_device;
  void *stream;
  int64_t bytes;
} slot;

typedef struct worker {
  staging *staging;
  queue *queue;
  pthread_t thread;
  piece piece;
  slot slots[SLOTS];
} worker;

static embq_device device_of(const embq_transfer *transfer) {
  return transfer->target ? transfer->target->device : embq_cpu();
}

static int64_t row_bytes_of(const embq_transfer *transfer) {
  return embq_row_bytes(transfer->format, transfer->region.columns);
}

static piece cut_piece(const embq_transfer *transfer, int64_t first_row) {
  const int64_t row_bytes = row_bytes_of(transfer);
  const int64_t share = transfer->region.rows / LEAST_PIECES * row_bytes;
  int64_t rows = embq_max(LEAST_PIECE_BYTES, embq_min(share, MOST_PIECE_BYTES)) / row_bytes;
  const int64_t start = transfer->region.first_row + first_row;
  if (transfer->source.piece_end)
    rows = transfer->source.piece_end(transfer->source.context, start, rows) - start;
  return (piece){transfer, first_row, embq_min(rows, transfer->region.rows - first_row)};
}

static bool take_piece(worker *self) {
  staging *all = self->staging;
  queue *own = self->queue;
  bool taken = false;
  pthread_mutex_lock(&all->lock);
  while (!taken && all->status == EMBQ_OK && own->next_transfer < all->count) {
    const embq_transfer *transfer = &all->transfers[own->next_transfer];
    taken =
        own->next_row < transfer->region.rows && embq_same_device(device_of(transfer), own->device);
    if (taken)
      self->piece = cut_piece(transfer, own->next_row);
    own->next_transfer += !taken;
    own->next_row = taken ? own->next_row + self->piece.rows : 0;
  }
  pthread_mutex_unlock(&all->lock);
  return taken;
}

static bool comes_before(piece a, piece b) {
  return a.transfer != b.transfer ? (uintptr_t)a.transfer < (uintptr_t)b.transfer
                                  : a.first_row < b.first_row;
}

/* The earliest piece wins, whichever failed first. */
static void record_failure(staging *all, piece failed, embq_status status) {
  pthread_mutex_lock(&all->lock);
  if (all->status == EMBQ_OK || comes_before(failed, all->failed)) {
    all->error = embq_save_error();
    all->status = status;
    all->failed = failed;
  }
  pthread_mutex_unlock(&all->lock);
}

static embq_status read_piece(piece taken, void *data) {
  const embq_row_source *source = &taken.transfer->source;
  const embq_region region = embq_some_rows(taken.transfer->region, taken.first_row, taken.rows);
  return source->read(source->context, &region, data);
}

static void empty_slot(const embq_backend *backend, slot *emptied) {
  if (backend->stores_portable_rows) {
    free(emptied->host);
  } else if (emptied->host) {
    backend->queue->free_pinned(emptied->host);
    backend->device->free(emptied->on_device);
  }
  *emptied = (slot){.stream = emptied->stream};
}

/* Pinning is slow, so sizes double and a model of many tables pins only a few times. */
static embq_status fit_slot(const embq_backend *backend, slot *fitted, piece taken) {
  const int64_t needed = taken.rows * row_bytes_of(taken.transfer);
  if (needed <= fitted->bytes)
    return EMBQ_OK;
  int64_t bytes = 4096;
  while (bytes < needed)
    bytes *= 2;
  empty_slot(backend, fitted);
  EMBQ_TRY(backend->stores_portable_rows ? backend->device->alloc(bytes, &fitted->host)
                                         : backend->queue->alloc_pinned(bytes, &fitted->host));
  fitted->bytes = bytes;
  return EMBQ_OK;
}

static embq_status read_on_cpu(const embq_backend *backend, slot *scratch, piece taken) {
  const embq_table *target = taken.transfer->target;
  if (target)
    return read_piece(taken,
                      embq_view_portable(&target->storage, taken.first_row, taken.rows).codes);
  EMBQ_TRY(fit_slot(backend, scratch, taken));
  return read_piece(taken, scratch->host);
}

static embq_status send_to_gpu(const embq_backend *backend, slot *current, piece taken) {
  const embq_table *target = taken.transfer->target;
  EMBQ_TRY(current->stream ? backend->device->stream_wait(current->stream)
                           : backend->device->stream_create(&current->stream));
  EMBQ_TRY(fit_slot(backend, current, taken));
  EMBQ_TRY(read_piece(taken, current->host));
  const embq_view pinned = embq_host_rows(current->host, taken.rows, target->storage.shape);
  embq_view arrived = pinned;
  if (!target->hot) {
    if (!current->on_device)
      EMBQ_TRY(backend->device->alloc(current->bytes, &current->on_device));
    arrived.data = current->on_device;
    arrived.device = target->device;
    EMBQ_TRY(backend->device->copy(&pinned, &arrived, current->stream));
  }
  const embq_row_view rows = embq_view_rows(target->storage.shape, EMBQ_LAYOUT_PACKED, &arrived);
  return backend->rows->prepack_checked(&rows, &target->storage, taken.first_row, current->stream);
}

static embq_status move_piece(worker *self, const embq_backend *backend, int64_t number) {
  EMBQ_TRY(embq_check_interrupt());
  return backend->stores_portable_rows
             ? read_on_cpu(backend, self->slots, self->piece)
             : send_to_gpu(backend, &self->slots[number % SLOTS], self->piece);
}

static embq_status serve(worker *self, const embq_backend *backend) {
  embq_status status = EMBQ_OK;
  for (int64_t current = 0; status == EMBQ_OK && take_piece(self); current++)
    status = move_piece(self, backend, current);
  for (slot *used = self->slots; used < self->slots + SLOTS; used++) {
    if (used->stream) {
      const embq_status waited = backend->device->stream_wait(used->stream);
      status = status == EMBQ_OK ? waited : status;
      backend->device->stream_free(used->stream);
    }
    empty_slot(backend, used);
  }
  return status;
}

static void *work(void *argument) {
  worker *self = argument;
  embq_scope scope;
  embq_status status = self->staging->bind ? embq_bind_thread(self->queue->device) : EMBQ_OK;
  if (status == EMBQ_OK)
    status = embq_enter(&scope, self->queue->device, EMBQ_OWN_STREAM);
  embq_keep_scratch();
  if (status == EMBQ_OK)
    status = embq_leave(&scope, serve(self, scope.backend));
  embq_drop_scratch();
  if (status != EMBQ_OK)
    record_failure(self->staging, self->piece, status);
  return NULL;
}

static void *work_for_caller(void *argument) {
  embq_hold_interrupts(); /* only the caller's thread asks */
  return work(argument);
}

static void join(staging *all, pthread_t thread) {
  for (struct timespec until = embq_next_question_time();
       pthread_timedjoin_np(thread, NULL, &until) != 0; until = embq_next_question_time()) {
    const embq_status status = embq_check_interrupt();
    if (status != EMBQ_OK)
      record_failure(all, (piece){0}, status);
  }
}

static embq_status list_queues(staging *all) {
  int64_t capacity = 0;
  for (const embq_transfer *next = all->transfers; next < all->transfers + all->count; next++) {
    int64_t index = 0;
    while (index < all->queue_count &&
           !embq_same_device(all->queues[index].device, device_of(next)))
      index++;
    EMBQ_TRY_ALLOC_MORE(all->queues, index + 1, &capacity);
    all->queue_count = embq_max(all->queue_count, index + 1);
    all->queues[index].device = device_of(next);
    all->queues[index].bytes += next->region.rows * row_bytes_of(next);
  }
  return EMBQ_OK;
}

static int64_t threads_for(const staging *all, const queue *served) {
  const int64_t most =
      served->device.kind == EMBQ_DEVICE_CPU ? MOST_THREADS_FOR_THE_CPU : MOST_THREADS_FOR_A_GPU;
  const int64_t share = embq_max(1, embq_get_num_threads() / all->queue_count);
  return embq_min(embq_min(most, share), embq_ceil_div(served->bytes, MOST_PIECE_BYTES));
}

static void run_workers(staging *all, worker *workers, int64_t count) {
  /* Binding must not touch the caller's thread. */
  const int64_t first = count > 0 && !all->bind;
  int64_t started = first;
  while (started < count &&
         embq_start_thread(&workers[started].thread, work_for_caller, &workers[started]))
    started++;
  if (started < count)
    record_failure(all, (piece){0},
                   EMBQ_FAIL(EMBQ_ERROR_MEMORY, "out of memory or threads for staging"));
  if (first)
    (void)work(workers);
  while (started > first)
    join(all, workers[--started].thread);
}

static embq_status run(staging *all) {
  EMBQ_TRY(list_queues(all));
  worker *workers;
  EMBQ_TRY_ALLOC(workers,
                 embq_alloc_array(all->queue_count * MOST_THREADS_FOR_THE_CPU, sizeof *workers));
  int64_t count = 0;
  for (int64_t index = 0; index < all->queue_count; index++)
    for (int64_t more = threads_for(all, &all->queues[index]); more > 0; more--)
      workers[count++] = (worker){.staging = all, .queue = &all->queues[index]};
  run_workers(all, workers, count);
  free(workers);
  if (all->status != EMBQ_OK)
    embq_restore_error(&all->error);
  return all->status;
}

embq_status embq_run_transfers(const embq_transfer *transfers, int64_t count, bool bind) {
  if (count == 0)
    return EMBQ_OK;
  staging all = {transfers, count, bind, .lock = PTHREAD_MUTEX_INITIALIZER};
  const embq_status status = run(&all);
  pthread_mutex_destroy(&all.lock);
  free(all.queues);
  return status;
}
