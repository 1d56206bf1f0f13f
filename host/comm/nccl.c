/* Communicators over NCCL. */
#include "host/base/memory.h"
#include "host/base/sized_struct.h"
#include "host/comm/communicator.h"

static embq_status check_built(void) {
  return embq_cuda_backend.has_nccl ? EMBQ_OK : embq_cuda_backend.device->check(0);
}

embq_status embq_nccl_make_id(embq_nccl_id *id) {
  EMBQ_REQUIRE(id);
  EMBQ_TRY(check_built());
  return embq_cuda_backend.nccl->make_id(id);
}

static embq_status open_transport(embq_transport *transport, const embq_nccl_id *id,
                                  const embq_communicator_options *options) {
  int64_t timeout_ms;
  EMBQ_TRY(embq_read_timeout(options, &timeout_ms));
  embq_communicator_options ours;
  EMBQ_TRY(embq_struct_read(&ours, sizeof ours, options, "options"));
  EMBQ_TRY(embq_check_rank(transport->rank, transport->ranks));
  if (transport->device.kind != EMBQ_DEVICE_CUDA)
    return EMBQ_FAIL_ARGUMENT("NCCL needs a GPU, not %s; ranks on the CPU use MPI or threads",
                              embq_device_to_name(transport->device).text);
  embq_scope scope;
  EMBQ_TRY(embq_enter(&scope, transport->device, EMBQ_OWN_STREAM));
  return embq_leave(
      &scope, scope.backend->nccl->open(transport, id, ours.flags & EMBQ_COMMUNICATOR_BLOCKING));
}

embq_status embq_communicator_create_nccl(embq_communicator **communicator, const embq_nccl_id *id,
                                          int32_t rank, int32_t ranks, embq_device device,
                                          const embq_communicator_options *options) {
  EMBQ_REQUIRE(communicator);
  *communicator = NULL;
  embq_transport transport = {sizeof transport, .rank = rank, .ranks = ranks, .device = device};
  EMBQ_REQUIRE(id);
  embq_neighbours *neighbours;
  EMBQ_TRY_ALLOC(neighbours, embq_join_neighbours(id));
  embq_status status =
      embq_in_operation(open_transport(&transport, id, options), "create communicator", NULL);
  if (status == EMBQ_OK)
    status = embq_communicator_create(communicator, &transport, options);
  if (*communicator)
    (*communicator)->neighbours = neighbours;
  else
    embq_leave_neighbours(neighbours);
  return status;
}

embq_status embq_communicator_adopt_nccl(embq_communicator **communicator, void *nccl_comm,
                                         const embq_communicator_options *options) {
  EMBQ_REQUIRE(communicator);
  *communicator = NULL;
  EMBQ_REQUIRE(nccl_comm);
  EMBQ_TRY(check_built());
  embq_transport transport = {.struct_size = sizeof transport};
  EMBQ_TRY_AS(embq_cuda_backend.nccl->adopt(&transport, nccl_comm), "adopt communicator");
  return embq_communicator_create(communicator, &transport, options);
}
