/* The driver's functions that the runtime has no context-free form of. They are fetched through the
 * runtime, since linking them would need a driver. */
#ifndef EMBQ_CUDA_DRIVER_H
#define EMBQ_CUDA_DRIVER_H

#include "embq/status.h"

#include <cuda.h>

typedef struct embq_driver_functions {
  CUresult (*get_device)(CUdevice *device, int ordinal);
  CUresult (*retain_primary)(CUcontext *context, CUdevice device);
  CUresult (*push)(CUcontext context);
  CUresult (*pop)(CUcontext *context);
  CUresult (*describe_pointer)(unsigned count, CUpointer_attribute *attributes, void **values,
                               CUdeviceptr pointer);
} embq_driver_functions;

embq_status embq_cuda_load_driver(void);

/* NULL until they have been loaded. */
const embq_driver_functions *embq_cuda_driver(void);

#endif
