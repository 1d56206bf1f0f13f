/* Finding the device that an address belongs to. */
#include "cuda/driver.h"
#include "cuda/fork.h"
#include "cuda/operations.h"

#include <sys/uio.h>
#include <unistd.h>

/* An address that CUDA does not know may also be a GPU's that a graph will map later. */
static bool host_can_read(const void *address) {
  char byte;
  const struct iovec local = {&byte, 1};
  const struct iovec remote = {(void *)address, 1};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == 1;
}

embq_device embq_cuda_locate(const void *address, embq_device stated) {
  if (embq_cuda_was_left_behind())
    return stated;
  /* A program that keeps to the CPU does not pay for starting the driver. */
  if (!embq_cuda_driver() && stated.kind == EMBQ_DEVICE_CUDA &&
      embq_cuda_check_device(stated.index) == EMBQ_OK)
    (void)embq_cuda_load_driver();
  const embq_driver_functions *driver = embq_cuda_driver();
  unsigned type = 0;
  unsigned is_managed = 0;
  int ordinal = 0;
  CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                      CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void *values[] = {&type, &is_managed, &ordinal};
  if (!driver ||
      driver->describe_pointer(3, attributes, values, (uintptr_t)address) != CUDA_SUCCESS ||
      is_managed)
    return stated;
  if (type == CU_MEMORYTYPE_DEVICE)
    return embq_cuda(ordinal);
  /* Any GPU can read pinned memory, and FBGEMM's host-mapped tables are CUDA tensors over it. */
  if (stated.kind == EMBQ_DEVICE_CUDA && type != CU_MEMORYTYPE_HOST && host_can_read(address))
    return embq_cpu();
  return stated;
}
