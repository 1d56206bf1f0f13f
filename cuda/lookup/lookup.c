/* A prepared lookup on a GPU: its kernels' arguments, its fault record and its launches. */
#include "cuda/errors.h"
#include "cuda/lookup/fault_record.h"
#include "cuda/lookup/pool_schedule.h"
#include "cuda/operations.h"
#include "host/base/memory.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct cuda_lookup {
  const embq_lookup_spec *spec;
  void *arguments; /* on the device */
  int32_t argument_count;
  embq_pool_schedule schedule;
  embq_fault_record faults;    /* as kernels address it */
  embq_fault_mailbox *mailbox; /* as the host does */
  pthread_rwlock_t collecting; /* held for writing while the mailbox is emptied */
} cuda_lookup;

static embq_status upload_arguments(cuda_lookup *lookup, const embq_kernel_arguments *arguments) {
  lookup->argument_count = arguments->count;
  EMBQ_TRY(embq_cuda_alloc(arguments->bytes, &lookup->arguments));
  EMBQ_TRY_CUDA(cudaMemcpyAsync(lookup->arguments, arguments->items, (size_t)arguments->bytes,
                                cudaMemcpyHostToDevice, embq_cuda_own_stream()),
                "copy the features");
  return embq_cuda_stream_wait(embq_cuda_own_stream());
}

static embq_status create_fault_record(cuda_lookup *lookup) {
  void *memory;
  EMBQ_TRY(embq_cuda_alloc_pinned(sizeof(embq_fault_mailbox), &memory));
  lookup->mailbox = memset(memory, 0, sizeof(embq_fault_mailbox));
  EMBQ_TRY_CUDA(cudaHostGetDevicePointer(&memory, lookup->mailbox, 0), "map pinned memory");
  lookup->faults.mailbox = memory;
  EMBQ_TRY(embq_cuda_alloc(sizeof(embq_fault_counters), &memory));
  lookup->faults.counters = memory;
  lookup->faults.tolerate_bad_ids = lookup->spec->tolerate_bad_ids;
  EMBQ_TRY(embq_cuda_fill(memory, 0, sizeof(embq_fault_counters), embq_cuda_own_stream()));
  return embq_cuda_stream_wait(embq_cuda_own_stream());
}

static cudaError_t load_pool_kernels(const embq_pool_schedule *schedule) {
  const cudaError_t error =
      schedule->first_trellis > 0 ? embq_load_pool_kernels(false) : cudaSuccess;
  return error == cudaSuccess && schedule->first_trellis < schedule->count
             ? embq_load_pool_kernels(true)
             : error;
}

static embq_status set_up(cuda_lookup *lookup) {
  EMBQ_TRY_CUDA(embq_load_uneven_kernels(), "load the lookup's kernels");
  EMBQ_TRY_CUDA(embq_load_fault_kernel(), "load the lookup's kernels");
  EMBQ_TRY(create_fault_record(lookup));
  if (lookup->spec->feature_count == 0)
    return EMBQ_OK;
  embq_kernel_arguments arguments;
  if (lookup->spec->pooled) {
    EMBQ_TRY(embq_schedule_pooling(lookup->spec, &lookup->schedule));
    EMBQ_TRY_CUDA(load_pool_kernels(&lookup->schedule), "load the lookup's kernels");
    EMBQ_TRY(embq_list_pool_units(lookup->spec, &lookup->schedule, &arguments));
  } else {
    EMBQ_TRY_CUDA(embq_load_gather_kernels(), "load the lookup's kernels");
    EMBQ_TRY(embq_list_gather_features(lookup->spec, &arguments));
  }
  const embq_status status = upload_arguments(lookup, &arguments);
  free(arguments.items);
  return status;
}

embq_status embq_cuda_lookup_create(const embq_lookup_spec *spec, void **state) {
  cuda_lookup *lookup;
  EMBQ_TRY_ALLOC(lookup, embq_alloc_array(1, sizeof *lookup));
  lookup->spec = spec;
  pthread_rwlock_init(&lookup->collecting, NULL);
  const embq_status status = set_up(lookup);
  if (status == EMBQ_OK)
    *state = lookup;
  else
    embq_cuda_lookup_free(lookup);
  return status;
}

void embq_cuda_lookup_free(void *state) {
  cuda_lookup *lookup = state;
  /* These wait for queued work, so no kernel is left that could write to the mailbox. */
  embq_cuda_free(lookup->arguments);
  embq_cuda_free(lookup->faults.counters);
  embq_cuda_free_pinned(lookup->mailbox);
  pthread_rwlock_destroy(&lookup->collecting);
  free(lookup->schedule.features);
  free(lookup);
}

static bool has_published(const cuda_lookup *lookup) {
  return __atomic_load_n(&lookup->mailbox->published, __ATOMIC_ACQUIRE);
}

/* During a check the example may be rewritten, and that check is reporting it anyway. */
void embq_cuda_lookup_peek(void *state, embq_fault *fault) {
  cuda_lookup *lookup = state;
  if (!has_published(lookup) || pthread_rwlock_tryrdlock(&lookup->collecting) != 0)
    return;
  if (has_published(lookup))
    *fault = lookup->mailbox->example;
  pthread_rwlock_unlock(&lookup->collecting);
}

embq_fault_record embq_cuda_fault_record(const void *state) {
  const cuda_lookup *lookup = state;
  return lookup->faults;
}

static cudaError_t pool(const cuda_lookup *lookup, const embq_lookup_job *job, void *stream) {
  const embq_pool_unit *units = job->places ? job->workspace : lookup->arguments;
  embq_pool_launch launches[EMBQ_MOST_POOL_LAUNCHES];
  const int count = embq_choose_pooling(&lookup->schedule, job, launches);
  cudaError_t error = cudaSuccess;
  for (int index = 0; index < count && error == cudaSuccess; index++)
    error = embq_launch_pool(&launches[index], job, units, lookup->faults, stream);
  return error;
}

embq_status embq_cuda_lookup_run(void *state, const embq_lookup_job *job, embq_fault_report *seen,
                                 void *stream) {
  (void)seen;
  const cuda_lookup *lookup = state;
  cudaError_t error = cudaSuccess;
  if (!lookup->spec->pooled)
    error = embq_launch_gather(job, lookup->arguments,
                               embq_cuda_lanes(lookup->spec->features->table.shape), lookup->faults,
                               stream);
  else if (job->samples > 0 && lookup->argument_count > 0)
    error = pool(lookup, job, stream);
  return embq_cuda_status(error, "launch the lookup");
}

int64_t embq_cuda_lookup_workspace_size(const void *state, bool is_uneven) {
  const cuda_lookup *lookup = state;
  if (!lookup->spec->pooled)
    return EMBQ_MAX_CHECK_BLOCKS * (int64_t)sizeof(uint32_t);
  return is_uneven ? lookup->argument_count * (int64_t)sizeof(embq_pool_unit) : 0;
}

embq_status embq_cuda_place(void *state, const embq_lookup_job *job, const embq_place_list *list,
                            void *stream) {
  const cuda_lookup *lookup = state;
  const int32_t unit_count = lookup->spec->pooled ? lookup->argument_count : 0;
  return embq_cuda_status(embq_launch_place(job, list, lookup->arguments, unit_count, stream),
                          "place the features");
}

embq_status embq_cuda_expand(void *state, const embq_expand_job *job, embq_fault_report *seen,
                             void *stream) {
  (void)seen;
  const cuda_lookup *lookup = state;
  return embq_cuda_status(embq_launch_expand(job, lookup->faults, stream), "expand the results");
}

embq_status embq_cuda_load_resolve_kernels(void) {
  return embq_cuda_status(embq_load_resolve_kernels(), "load the lookup's kernels");
}

embq_status embq_cuda_resolve(void *state, const embq_resolve_job *job,
                              const embq_lookup_job *batch, embq_fault_report *seen, void *stream) {
  (void)seen;
  const cuda_lookup *lookup = state;
  return embq_cuda_status(embq_launch_resolve(job, batch, lookup->faults, stream),
                          "resolve the ids");
}

embq_status embq_cuda_lookup_collect(void *state, embq_fault_report *report, void *stream) {
  cuda_lookup *lookup = state;
  pthread_rwlock_wrlock(&lookup->collecting);
  embq_status status =
      embq_cuda_status(embq_launch_take_faults(lookup->faults, stream), "collect the faults");
  if (status == EMBQ_OK)
    status = embq_cuda_stream_wait(stream);
  if (status == EMBQ_OK)
    *report = lookup->mailbox->taken;
  pthread_rwlock_unlock(&lookup->collecting);
  return status;
}

embq_status embq_cuda_load_exchange_kernels(void) {
  EMBQ_TRY_CUDA(embq_load_pack_kernels(), "load the lookup's kernels");
  EMBQ_TRY_CUDA(embq_load_encode_kernel(), "load the lookup's kernels");
  return embq_cuda_status(embq_load_assemble_kernels(), "load the lookup's kernels");
}

embq_status embq_cuda_pack(void *state, const embq_exchange_job *job, const embq_lookup_job *batch,
                           embq_fault_report *seen, void *stream) {
  (void)seen;
  const cuda_lookup *lookup = state;
  if (!job->pooled)
    EMBQ_TRY(embq_cuda_fill(job->met_bad_bag, 0, sizeof *job->met_bad_bag, stream));
  return embq_cuda_status(embq_launch_pack(job, batch, lookup->faults, stream), "pack the ids");
}

embq_status embq_cuda_trim(void *owned_state, const embq_lookup_job *owned, void *stream) {
  const cuda_lookup *lookup = owned_state;
  return embq_cuda_status(
      embq_launch_trim(owned, lookup->arguments, lookup->argument_count, stream),
      "count the requested ids");
}

embq_status embq_cuda_encode(void *state, const embq_exchange_job *job, void *stream) {
  (void)state;
  return embq_cuda_status(embq_launch_encode(job, stream), "encode the results");
}

embq_status embq_cuda_assemble(void *state, const embq_exchange_job *job,
                               const embq_lookup_job *batch, embq_fault_report *seen,
                               void *stream) {
  (void)seen;
  const cuda_lookup *lookup = state;
  return embq_cuda_status(embq_launch_assemble(job, batch, lookup->faults, stream),
                          "assemble the output");
}
