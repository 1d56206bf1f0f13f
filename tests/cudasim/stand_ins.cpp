// Loading the stand-ins for NCCL and cuBLAS as the program starts.
#include "tests/cudasim/stand_ins.h"

#include "tests/cudasim/machine.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

namespace cudasim {
namespace {

// A process that has imported PyTorch may hold the real library, which the product would prefer.
void attach(const char *path, const char *variable, const void *functions) {
  void *library = dlopen(path, RTLD_NOW);
  void *symbol = library ? dlsym(library, "cudasim_attach") : nullptr;
  if (!symbol)
    fatal("%s", dlerror());
  reinterpret_cast<decltype(&cudasim_attach)>(symbol)(functions);
  if (dlopen(strrchr(path, '/') + 1, RTLD_NOW | RTLD_NOLOAD) != library)
    setenv(variable, path, 1);
}

} // namespace

void attach_stand_ins() {
  attach(CUDASIM_NCCL_PATH, "EMBQ_NCCL", &cudasim_nccl_functions);
  attach(CUDASIM_CUBLAS_PATH, "EMBQ_CUBLAS", &cudasim_cublas_functions);
}

} // namespace cudasim
